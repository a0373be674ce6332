"""The saved foundation model, its task inference, and its task and dynamics distributions."""
