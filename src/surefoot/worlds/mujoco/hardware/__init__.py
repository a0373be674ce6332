"""Defaults for a legged robot or a servo arm whose policies are meant for the real robot."""
