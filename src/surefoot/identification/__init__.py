"""Fitting a simulator to a log: the twin."""
