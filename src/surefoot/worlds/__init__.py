"""Worlds: vectorized, reward-free environments."""
