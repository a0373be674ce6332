"""Resumable benchmark grids. A cell is one combination of model, method, dynamics shift, task and seed."""
