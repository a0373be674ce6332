"""Deployable policies. No module in this package imports PyTorch."""
