"""The names and defaults of the bundled models, pretraining methods and adapters.

`--help` reads this module, so it imports a method only when that method is resolved.
"""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from surefoot.common import plugins
from surefoot.common.errors import make_unknown_name_error

if TYPE_CHECKING:
    from surefoot.adaptation.pipeline import Adapter
    from surefoot.training.pretraining.method import Method, OnPolicyMethod


class RegistryEntry(NamedTuple):
    """A built-in method, and the description that `surefoot list` prints."""

    entry_point: str  # module:object
    description: str


# The descriptions of the directories in models/, by name.
BUNDLED_MODELS = {
    "go2": "the Unitree Go2 on its IMU and encoders, trained on-policy; its task is joystick",
    "so101": "the SO-101 arm on its encoders, trained on-policy; its task is reach",
    "walker": "dm_control's Walker, trained with domain randomization and a belief encoder",
    "walker-hilp": "HILP on dm_control's Walker, trained on the nominal dynamics only",
    "cheetah": "dm_control's Cheetah, trained like walker",
    "quadruped": "dm_control's Quadruped, trained like walker",
    "jaco": "dm_control's Jaco arm, trained like walker",
    "jaco-goals": "dm_control's Jaco arm, goal-conditioned",
    "point-maze": "a point mass in a maze, goal-conditioned",
    "ant-maze": "Gymnasium's Ant in a maze, goal-conditioned",
}
BUNDLED_AGENTS = {
    "car-green-a": "CarRacing from pixels, on green grass",
    "car-green-b": "car-green-a with another seed and teacher",
    "car-red-a": "CarRacing on red grass",
    "car-red-b": "car-red-a with another seed and teacher",
    "car-blue-a": "CarRacing on blue grass",
    "car-blue-b": "car-blue-a with another seed and teacher",
    "car-far-a": "CarRacing through the far camera",
    "car-slow": "CarRacing on green grass, under a speed limit",
    "lander-white-a": "LunarLander from pixels, on white ground",
    "lander-white-b": "lander-white-a with another seed and teacher",
    "lander-red-b": "LunarLander on red ground",
    "lander-light": "LunarLander on white ground, at gravity -3",
}
DEFAULT_ANCHOR_COUNT = 3000  # as in the SAPS paper

PRETRAINING_METHODS = {
    "ppo": RegistryEntry(
        "surefoot.training.pretraining.ppo:PPO",
        "the default for hardware: on-policy training of smooth joint targets, from onboard sensors",
    ),
    "belief-hilp": RegistryEntry(
        "surefoot.training.pretraining.hilp:BELIEF_HILP",
        "the default for other worlds, and for data: HILP with domain randomization and a dynamics context",
    ),
    "hilp": RegistryEntry(
        "surefoot.training.pretraining.hilp:HILP", "Hilbert features and a latent-conditioned policy"
    ),
    "goal-hilp": RegistryEntry(
        "surefoot.training.pretraining.goal_hilp:GOAL_HILP",
        "goal-conditioned HILP: the latent is the direction to the goal at each step",
    ),
    "lap": RegistryEntry(
        "surefoot.training.pretraining.laplacian:LAP", "Laplacian features and successor features"
    ),
    "fb": RegistryEntry("surefoot.training.pretraining.fb:FB", "forward-backward representations"),
    "belief-fb": RegistryEntry(
        "surefoot.training.pretraining.fb:BELIEF_FB", "FB conditioned on a self-supervised belief"
    ),
    "rotation-fb": RegistryEntry(
        "surefoot.training.pretraining.rotation_fb:ROTATION_FB",
        "Belief-FB, with latents sampled in a cone around the belief",
    ),
    "goal-fb": RegistryEntry(
        "surefoot.training.pretraining.goal_fb:GOAL_FB",
        "for discrete actions: FB trained on every goal at once",
    ),
    "belief-goal-fb": RegistryEntry(
        "surefoot.training.pretraining.goal_fb:BELIEF_GOAL_FB", "Goal-FB with a belief; the best in mazes"
    ),
    "contextual-fb": RegistryEntry(
        "surefoot.training.pretraining.fb:CONTEXTUAL_FB",
        "FB conditioned on the true dynamics in training, and on an estimate at test time",
    ),
}
DEFAULT_PRETRAINING_METHOD = "belief-hilp"
HARDWARE_PRETRAINING_METHOD = "ppo"

ADAPTERS = {
    "search": RegistryEntry(
        "surefoot.adaptation.latent_search:adapt_by_search",
        "the default: system identification, then a latent search in the fitted simulator",
    ),
    "belief": RegistryEntry(
        "surefoot.adaptation.belief:adapt_by_belief",
        "infer the dynamics context from the log, in milliseconds",
    ),
    "online": RegistryEntry(
        "surefoot.adaptation.belief:adapt_by_online_belief",
        "infer the dynamics context from the log, and update it at every step",
    ),
    "found": RegistryEntry(
        "surefoot.adaptation.baselines.found_adapt:adapt_by_found_adapt",
        "Found-adapt: joint regression, dynamics signature and residual adapter",
    ),
    "gat": RegistryEntry(
        "surefoot.adaptation.baselines.gat:adapt_by_gat", "a baseline: grounded action transformation"
    ),
    "ugat": RegistryEntry(
        "surefoot.adaptation.baselines.gat:adapt_by_ugat",
        "a baseline: uncertainty-aware grounded action transformation",
    ),
    "pad": RegistryEntry(
        "surefoot.adaptation.baselines.pad:adapt_by_pad",
        "a baseline: test-time training of the encoder on inverse dynamics",
    ),
    "refit": RegistryEntry(
        "surefoot.adaptation.baselines.controls:adapt_by_regression",
        "a control: reward regression on the log alone",
    ),
    "direct": RegistryEntry(
        "surefoot.adaptation.baselines.controls:skip_adaptation", "a control: zero-shot, without the log"
    ),
}
DEFAULT_ADAPTER = "search"


def resolve_model_path(name: str | os.PathLike[str]) -> Path:
    """Return the path of the bundled model or agent `name`, or else `name` as a path.

    A model or policy that the user saved at `name` takes precedence over a bundled one.
    """
    user_path = Path(name).expanduser()
    if str(name) in BUNDLED_MODELS | BUNDLED_AGENTS and not (user_path / "surefoot.json").exists():
        return Path(__file__).with_name("models") / name
    return user_path


def resolve_pretraining_method(name: str) -> "Method | OnPolicyMethod":
    """Return the `Method` called `name`. A `module:object` may also be a representation class."""
    from surefoot.training.pretraining.feature_objective import FeatureObjective
    from surefoot.training.pretraining.method import Method, OnPolicyMethod

    method = _resolve_entry("pretraining method", name, PRETRAINING_METHODS)
    if isinstance(method, Method | OnPolicyMethod):
        return method
    return Method(functools.partial(FeatureObjective, method), online=True)


def resolve_adapter(name: str) -> "Adapter":
    """Return the adapter function called `name`, or the one at `module:object`."""
    return _resolve_entry("adaptation method", name, ADAPTERS)


def _resolve_entry(kind: str, name: str, entries: dict[str, RegistryEntry]) -> Any:
    if name not in entries and not plugins.is_plugin_name(name):
        raise make_unknown_name_error(kind, name, [*entries, "module:object"])
    return plugins.resolve_plugin(entries[name].entry_point if name in entries else name)
