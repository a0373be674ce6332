"""Readers for ROS bags and topic dumps."""
