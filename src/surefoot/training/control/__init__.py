"""On-policy training of joint-target policies for hardware: their environment, costs and PPO learner."""
