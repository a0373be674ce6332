"""Per-environment overrides of MuJoCo model fields."""

from collections.abc import Mapping

import mujoco
import numpy as np

from surefoot.worlds.mujoco.introspection import get_model_field

ModelFields = Mapping[str, np.ndarray]  # by name in `mujoco.batch`, such as "body_mass" or "opt.gravity"


class BatchedFields(dict[str, np.ndarray]):
    """Model fields as (num_envs, ...) arrays. Indexing a missing field inserts its nominal value."""

    def __init__(self, model: mujoco.MjModel, num_envs: int) -> None:
        super().__init__()
        self._model = model
        self._num_envs = num_envs

    def __missing__(self, name: str) -> np.ndarray:
        self[name] = np.repeat(get_model_field(self._model, name)[None], self._num_envs, axis=0)
        return self[name]
