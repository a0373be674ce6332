"""The changes of the physics at which a policy starts to fail, and the commands that it ignores."""
