"""Rollouts, returns with confidence intervals, and videos."""
