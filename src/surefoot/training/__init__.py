"""Trainers, and the loop, checkpoints and metrics that they share."""
