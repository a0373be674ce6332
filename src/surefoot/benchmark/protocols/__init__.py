"""Evaluation protocols other than adaptation from a log. A grid names one with its `protocol` key."""
