"""The sampling and losses of belief training that apply only where dynamics depend on position."""
