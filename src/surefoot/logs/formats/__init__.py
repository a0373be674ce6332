"""One reader for each log or dataset format."""
