"""Adapters: functions from a model, a log and a task to a policy. None has access to the true dynamics."""
