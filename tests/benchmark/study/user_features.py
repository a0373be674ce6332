"""A user's representation."""

import torch

from surefoot.nn import Learner


class UntrainedFeatures(torch.nn.Module):
    def __init__(self, inputs, settings, generator):
        super().__init__()
        self.encoder = Learner([inputs, 32, settings.dimensions], generator)

    def fit(self, replay, inputs, examples, targets, rng):
        return {}
