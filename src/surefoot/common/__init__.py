"""Data types and utilities that every package uses."""
