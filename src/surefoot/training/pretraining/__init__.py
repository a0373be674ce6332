"""Reward-free pretraining: the runner, the trainer, and one module for each method."""
