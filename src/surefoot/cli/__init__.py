"""The command line. Each command parses its arguments, calls the public API and prints the result."""

from surefoot.cli.main import main

__all__ = ["main"]
