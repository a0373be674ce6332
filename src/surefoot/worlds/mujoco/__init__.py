"""Batched MuJoCo simulation of MJCF models."""
