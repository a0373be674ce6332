"""Trainable networks, their optimizer and their checkpoint format, which every trainer shares."""

from surefoot.nn.learner import Learner, descend
from surefoot.nn.mlp import MLP, EnsembleLinear, create_ensemble_mlp, create_orthogonal_mlp
from surefoot.nn.normalization import IGNORED_INPUT_SCALE, Normalizer, RunningNormalizer
from surefoot.nn.optimizer import Adam, LearningRate, step_optimizers
from surefoot.nn.precision import get_compute_dtype
from surefoot.nn.serialization import SavedMembers, SavedModule, get_saved_arrays, load_saved_arrays
from surefoot.nn.threads import limit_torch_threads, limit_training_threads

__all__ = [
    "IGNORED_INPUT_SCALE",
    "MLP",
    "Adam",
    "EnsembleLinear",
    "Learner",
    "LearningRate",
    "Normalizer",
    "RunningNormalizer",
    "SavedMembers",
    "SavedModule",
    "create_ensemble_mlp",
    "create_orthogonal_mlp",
    "descend",
    "get_compute_dtype",
    "get_saved_arrays",
    "limit_torch_threads",
    "limit_training_threads",
    "load_saved_arrays",
    "step_optimizers",
]
