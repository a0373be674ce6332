"""Selection of the belief trainer and the history sampler for a world. Position signals mark a maze."""

import numpy as np
import torch

from surefoot.common.settings import BeliefSettings
from surefoot.training.belief.base import DEFAULT_ARCHITECTURE, BeliefArchitecture
from surefoot.training.belief.history_sampler import HistorySampler
from surefoot.training.belief.maze.patchwork_sampler import PatchworkHistorySampler
from surefoot.training.belief.maze.trainer import MAZE_ARCHITECTURE, MazeBeliefTrainer
from surefoot.training.belief.self_supervised import SelfSupervisedBeliefTrainer
from surefoot.training.belief.supervised import SupervisedBeliefTrainer
from surefoot.training.off_policy.replay_buffer import ReplayBuffer
from surefoot.worlds.base import World


def create_history_sampler(replay_buffer: ReplayBuffer, settings: BeliefSettings) -> HistorySampler:
    """Return a sampler that combines layouts in a maze, and one of single episodes elsewhere."""
    sampler_class = PatchworkHistorySampler if replay_buffer.world.position_signals else HistorySampler
    return sampler_class(replay_buffer, settings)


def create_self_supervised_trainer(
    world: World, settings: BeliefSettings, generator: torch.Generator
) -> SelfSupervisedBeliefTrainer:
    """Return the trainer of a belief encoder that learns from unlabeled transitions."""
    architecture = _select_architecture(world)._replace(has_transformer=settings.encoder == "transformer")
    trainer_class = MazeBeliefTrainer if world.position_signals else SelfSupervisedBeliefTrainer
    return trainer_class(world, architecture, settings, generator)


def create_supervised_trainer(
    world: World,
    context_bounds: tuple[np.ndarray, np.ndarray],
    settings: BeliefSettings,
    generator: torch.Generator,
) -> SupervisedBeliefTrainer:
    """Return the trainer of a belief encoder that regresses contexts within `context_bounds`."""
    return SupervisedBeliefTrainer(world, _select_architecture(world), context_bounds, settings, generator)


def _select_architecture(world: World) -> BeliefArchitecture:
    return MAZE_ARCHITECTURE if world.position_signals else DEFAULT_ARCHITECTURE
