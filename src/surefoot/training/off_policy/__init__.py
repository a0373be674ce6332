"""The off-policy learner: agents, critic losses, objectives and the replay buffer."""
