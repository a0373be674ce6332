"""The wiring check: a replay of a log through its policy, and a search for the cause of any difference."""
