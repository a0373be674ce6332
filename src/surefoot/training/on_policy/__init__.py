"""The on-policy learners, PPO and DAgger, for discrete actions from state or from pixels."""
