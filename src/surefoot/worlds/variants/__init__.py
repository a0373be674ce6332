"""Worlds with a numbered set of dynamics variants."""
