"""A Gymnasium environment as a world. Its state cannot be set, and it has no dynamics parameters."""

import copy
import math
from typing import ClassVar, Self, cast

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.common.signals import Signals
from surefoot.common.storage import Arrays, Record
from surefoot.worlds.base import MAX_EPISODE_STEPS, VectorEnv, World
from surefoot.worlds.gymnasium.vector_env import EnvPool, GymVectorEnv

MAX_IMAGE_BYTES = 2**26


class GymWorld(World):
    """A world that wraps Gymnasium environments.

    A state is the flattened observation, followed by the last reward. Episodes start from seeds.
    """

    default_train_settings: ClassVar[Record] = {"hold": 1, "frames": 1, "horizon": 100.0}
    pixel_train_settings: ClassVar[Record] = {"frames": 4, "pooling": "flat"}
    _vector_env_class = GymVectorEnv

    def __init__(self, record: Record, env_pool: EnvPool) -> None:
        """`record` describes the environments of `env_pool`, and is what `serialize` returns."""
        _check_record_limits(record)
        self._record = record
        self._env_pool = env_pool
        self.name = record["name"]
        self.period = record["period"]
        self.episode_steps = record["episode_steps"]
        self.tasks = {"reward": "reward"}

        self.actions = tuple(record["actions"])
        self.action_low, self.action_high = np.array([*record["actions"].values()], dtype=np.float32).T
        self.action_rate_cost = 0.0
        self.is_discrete = "first_choice" in record
        self.discrete_action_start = record.get("first_choice", 0)

        self.observation = tuple(record["observation"])
        self.critic_observation = self.observation
        self.image_shape = tuple(record.get("picture", ()))
        signal_names = [*self.observation, "reward", *self.actions]
        self.signal_columns = {name: index for index, name in enumerate(signal_names)}
        self.state_layout = {"observation": len(self.observation), "reward": 1}
        self.ranges = {name: (low, high) for name, (low, high) in record["ranges"].items()}
        self.units = {}
        self.posture = {}

    def sample_initial_states(
        self, rng: np.random.Generator, num_envs: int, explore: bool = False
    ) -> np.ndarray:
        """Return seeds, (num_envs, 1)."""
        return rng.integers(2**31, size=(num_envs, 1))

    def create_env(self, num_envs: int, num_threads: int | None = None) -> GymVectorEnv:
        return self._vector_env_class(self._env_pool, num_envs, self.action_repeat)

    def render_images(self, env: VectorEnv, /) -> np.ndarray:
        """Return the latest image observations of `env`: uint8, (num_envs, *image_shape)."""
        return cast(GymVectorEnv, env).images.copy()

    def with_action_repeat(self, action_repeat: int) -> Self:
        """Return a copy in which one step spans `action_repeat` steps, whose rewards are summed."""
        return self._with_scaled_period(action_repeat)

    def compute_signals(self, states: np.ndarray, actions: np.ndarray) -> Signals:
        return Signals(self.signal_columns, np.concatenate([states, actions], axis=1, dtype=np.float32))

    def serialize(self) -> tuple[Record, Arrays]:
        return copy.deepcopy(self._record), {}


def _check_record_limits(record: Record) -> None:
    """Reject sizes that would exhaust memory or time, since a record may come from an untrusted file."""
    name = record["name"]
    for quantity, size, max_size in (
        ("episode length", record["episode_steps"], MAX_EPISODE_STEPS),
        ("image size", math.prod(map(int, record.get("picture", ()))), MAX_IMAGE_BYTES),
    ):
        if not 0 < size <= max_size:
            raise SurefootError(f"the {quantity} of {name} is {size:,}; the limits are 1 and {max_size:,}")
    if not 0 < record["period"] < math.inf:
        raise SurefootError(f"the control period of {name} is {record['period']}; give it a positive dt")
