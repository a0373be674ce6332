"""OGBench's Scene (Park, Frans, Eysenbach and Levine, 2025), with the friction of every contact scaled.

An arm manipulates a cube, a drawer, a window and two buttons that lock them. The environment and the
scripted policies come from the `ogbench` package.
"""

import importlib
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.common.settings import (
    FB_METHODS,
    AgentSettings,
    BeliefSettings,
    FbSettings,
    HilpSettings,
    PretrainSettings,
)
from surefoot.worlds.base import DatasetSize, StepResult
from surefoot.worlds.gymnasium.vector_env import EnvPool, GymVectorEnv
from surefoot.worlds.variants.base import VariantWorld

# By variant. Two held-out scales lie inside the training range, and two outside.
FRICTION_SCALES = (0.4, 0.5, 0.65, 0.8, 1.0, 1.3, 1.6, 2.0, 0.3, 0.57, 1.45, 2.6)
OBS_DIM = 40
# Scripted play covers too few actions for the critics to rank them, so behavior cloning dominates.
FB_SETTINGS = PretrainSettings(
    features=HilpSettings(dimensions=16, hidden=(64,)),
    agent=AgentSettings(critic=(64, 64), horizon=60, rate=0.002, slowing=4000, cloning=3000),
    belief=BeliefSettings(window=50, updates=300),
    fb=FbSettings(inputs="ranges", goals=1, hindsight=1),
)


class ObservationEntry(NamedTuple):
    """OGBench encodes a quantity as `observation[column] = (quantity - center) * scale`."""

    column: int
    scale: float
    center: float = 0.0


DERIVED_SIGNALS = {
    "cube.x": ObservationEntry(19, 10, 0.425),
    "cube.y": ObservationEntry(20, 10),
    "cube.z": ObservationEntry(21, 10),
    "drawer_locked": ObservationEntry(28, 1),
    "window_locked": ObservationEntry(32, 1),
    "drawer": ObservationEntry(36, -18),
    "window": ObservationEntry(38, 15),
}


class Scene(VariantWorld):
    """OGBench's Scene, with one of `FRICTION_SCALES` as its variant.

    Evaluation starts as OGBench's first task does: all unlocked and closed, with the cube on the floor.
    """

    held_out_variants = range(8, 12)
    num_variants = len(FRICTION_SCALES)
    scripted_dataset_size = DatasetSize(num_episodes=96, episode_steps=1000, max_num_envs=8)
    period = 0.05
    episode_steps = 200
    actions = ("move_x", "move_y", "move_z", "turn", "grip")
    pretrain_defaults = dict.fromkeys(FB_METHODS, FB_SETTINGS)

    def __init__(self, name: str) -> None:
        self.ranges = {
            "cube.x": (0.25, 0.5), "cube.y": (-0.4, 0.2), "drawer": (0.0, 0.16), "window": (0.0, 0.2),
            "drawer_locked": (0.0, 1.0), "window_locked": (0.0, 1.0),
        }  # fmt: skip
        self.tasks = {
            "open_drawer": "drawer > 0.12",
            "open_window": "window > 0.16",
            "lock_drawer": "drawer_locked > 0.5",
            "move_cube": "(cube.y > 0.12) * (cube.z < 0.03)",
            "open_both": "open_drawer * open_window",
        }
        super().__init__(name, [f"obs[{index}]" for index in range(OBS_DIM)], [*DERIVED_SIGNALS])
        self._env_pool = EnvPool(SceneEnvWrapper)

    def _compute_derived_signals(self, observations: np.ndarray) -> np.ndarray:
        columns, scales, centers = zip(*DERIVED_SIGNALS.values(), strict=True)
        return observations[:, columns] / scales + centers

    def sample_initial_states(
        self, rng: np.random.Generator, num_envs: int, explore: bool = False
    ) -> np.ndarray:
        """Return seeds (num_envs, 1). With `explore` they are odd, which randomizes the objects' states."""
        return 2 * rng.integers(2**30, size=(num_envs, 1)) + explore

    def create_env(self, num_envs: int, num_threads: int | None = None) -> "SceneVectorEnv":
        vector_env = SceneVectorEnv(self, self._env_pool, num_envs)
        for env, variant in zip(vector_env.envs, self._get_env_variants(num_envs), strict=True):
            env.friction_scale = FRICTION_SCALES[variant]
            env.is_scripted = self._scripted_policy_rng is not None
        return vector_env


class SceneVectorEnv(GymVectorEnv):
    """Reports the signals of Scene: no reward, and the applied action in place of the requested one."""

    envs: list[Any]

    def __init__(self, world: Scene, env_pool: EnvPool, num_envs: int) -> None:
        super().__init__(env_pool, num_envs)
        self._world = world

    def _make_step_result(self, actions: np.ndarray) -> StepResult:
        result = super()._make_step_result(actions)
        states = result.states[:, :OBS_DIM]
        applied_actions = np.array([env.applied_action for env in self.envs])
        signals = self._world.compute_signals(states, applied_actions).values
        return result._replace(states=states, signals=signals)


class SceneEnvWrapper(gymnasium.Wrapper):
    """OGBench's SceneEnv, with scaled friction. If `is_scripted`, its oracles choose the actions."""

    friction_scale = 1.0
    is_scripted = False

    def __init__(self) -> None:
        try:
            module = importlib.import_module("ogbench.manipspace.envs.scene_env")
        except ImportError as error:
            raise SurefootError(
                f"the world scene needs OGBench ({error}); on Python 3.11 or 3.12, run: pip install ogbench"
            ) from error
        self._scene = module.SceneEnv("scene", terminate_at_goal=False, visualize_info=False)
        self._scene.reset()
        super().__init__(self._scene)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (len(Scene.actions),))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (OBS_DIM,), np.float64)
        self._nominal_friction = self._scene.model.geom_friction.copy()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        seed = seed or 0
        self._rng = np.random.default_rng(seed)
        self._oracle: Any = None
        self.applied_action = np.zeros(len(Scene.actions))
        self._scene.model.geom_friction[:] = self.friction_scale * self._nominal_friction
        self._scene._mode = "data_collection" if seed % 2 else "task"
        self._observation, self._info = self._scene.reset(seed=seed, options={"task_id": 1})
        self._scene._mode = "data_collection"  # `set_new_target` requires this mode
        return self._observation, self._info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.applied_action = np.clip(self._select_oracle_action() if self.is_scripted else action, -1, 1)
        self._observation, _, _, _, self._info = self._scene.step(self.applied_action)
        return self._observation, 0.0, False, False, self._info

    def _select_oracle_action(self) -> np.ndarray:
        if self._oracle is None or self._oracle.done:
            self._start_next_subtask()
        return self._oracle.select_action(self._observation, self._info)

    def _start_next_subtask(self) -> None:
        """Sample a new target, and create the planning oracle for it."""
        self._observation, self._info = self._scene.set_new_target()
        subtask = self._info["privileged/target_task"]
        module = importlib.import_module(f"ogbench.manipspace.oracles.plan.{subtask}_plan")
        self._oracle = getattr(module, f"{subtask.title()}PlanOracle")(env=self._scene)
        # OGBench's oracles sample from NumPy's global generator.
        global_rng_state = np.random.get_state()  # noqa: NPY002
        np.random.seed(self._rng.integers(2**32))  # noqa: NPY002
        self._oracle.reset(self._observation, self._info)
        np.random.set_state(global_rng_state)  # noqa: NPY002
