"""Loading, validating and editing MJCF."""
