"""D4RL's Franka Kitchen (Gupta et al., 2019; Fu et al., 2020), on the MJCF of Gymnasium-Robotics.

The observation is the 30 joint positions, as in HILP's goal-conditioned benchmark, with no sensor noise.
"""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from surefoot.common.settings import AgentSettings, GoalSettings, HilpSettings, PretrainSettings
from surefoot.common.storage import Arrays, Record
from surefoot.worlds.base import StepResult, VectorEnv
from surefoot.worlds.mujoco.mjcf.packaged import load_packaged_source
from surefoot.worlds.mujoco.robot_file import RobotConfig
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.observed_state import ObservedStateWorld

KITCHEN_MJCF = "gymnasium_robotics:envs/assets/kitchen_franka/kitchen_assets/kitchen_env_model.xml"
MAX_JOINT_SPEED = 2.0  # rad/s, at an action of 1
INITIAL_ARM_QPOS = (0.148, -1.768, 1.844, -2.477, 0.26, 0.713, 1.595, 0.04, 0.037)
INITIAL_KETTLE_QPOS = (-0.269, 0.35, 1.619, 1, 0, 0, 0)
RESET_NOISE_SCALE = 0.01  # of the arm's joints, and equal to D4RL's sensor noise
SUBTASK_TOLERANCE = 0.3

ARM_JOINTS = (*(f"joint{number}" for number in range(1, 8)), "finger1", "finger2")
BURNERS = ("bottom_right", "bottom_left", "top_right", "top_left")
KETTLE_COORDINATES = tuple(f"kettle.{name}" for name in ("x", "y", "z", "qw", "qx", "qy", "qz"))
OBSERVATION = (
    *(f"{joint}.pos" for joint in ARM_JOINTS),
    *(f"{burner}_{part}.pos" for burner in BURNERS for part in ("knob", "burner")),
    *(f"{joint}.pos" for joint in ("switch", "light", "slide", "left_hinge", "right_hinge", "microwave")),
    *KETTLE_COORDINATES,
)
SUBTASK_GOALS = {
    "bottom_burner": {"bottom_left_knob.pos": -0.88, "bottom_left_burner.pos": -0.01},
    "top_burner": {"top_left_knob.pos": -0.92, "top_left_burner.pos": -0.01},
    "light_switch": {"switch.pos": -0.69, "light.pos": -0.05},
    "slide_cabinet": {"slide.pos": 0.37},
    "hinge_cabinet": {"left_hinge.pos": 0.0, "right_hinge.pos": 1.45},
    "microwave": {"microwave.pos": -0.75},
    "kettle": dict(zip(KETTLE_COORDINATES, (-0.23, 0.75, 1.62, 0.99, 0.0, 0.0, -0.06), strict=True)),
}
# Demonstrations cover too few actions for the critics to rank them, so behavior cloning dominates.
GOAL_HILP_SETTINGS = PretrainSettings(
    features=HilpSettings(hidden=(256,), updates=600, fits=1),
    agent=AgentSettings(critic=(32, 32), rate=0.002, slowing=4000, cloning=1000),
    goal=GoalSettings(dimensions=32, hindsight=1, lookahead=200),
)


class Kitchen(ObservedStateWorld):
    """A Franka arm under joint velocity control. `vary` takes the dynamics parameters of any MJCF world."""

    period = 0.08
    episode_steps = 280
    actions = tuple(f"{joint}.speed" for joint in ARM_JOINTS)
    logged_goal_dim = len(OBSERVATION)
    pretrain_defaults = dict.fromkeys(["goal-hilp"], GOAL_HILP_SETTINGS)

    def __init__(self, name: str) -> None:
        config = RobotConfig(mjcf=KITCHEN_MJCF, name=name, period=self.period)
        self._simulator = Simulator(load_packaged_source(KITCHEN_MJCF), config)
        self.ranges = {
            "bottom_left_knob.pos": (-1.0, 0.0), "top_left_knob.pos": (-1.0, 0.0), "switch.pos": (-0.7, 0.0),
            "slide.pos": (0.0, 0.4), "right_hinge.pos": (0.0, 1.5), "microwave.pos": (-0.9, 0.0),
            "kettle.y": (0.35, 0.8),
        }  # fmt: skip
        self.tasks = {
            **{subtask: _format_subtask_reward(goal) for subtask, goal in SUBTASK_GOALS.items()},
            "partial": "25 * (microwave + kettle + light_switch + slide_cabinet)",
        }
        super().__init__(name, OBSERVATION)

    def sample_initial_states(
        self, rng: np.random.Generator, num_envs: int, explore: bool = False
    ) -> np.ndarray:
        states = np.zeros((num_envs, len(OBSERVATION)))
        noise = rng.uniform(-RESET_NOISE_SCALE, RESET_NOISE_SCALE, (num_envs, len(ARM_JOINTS)))
        states[:, : len(ARM_JOINTS)] = noise + INITIAL_ARM_QPOS
        states[:, -len(KETTLE_COORDINATES) :] = INITIAL_KETTLE_QPOS
        return states

    def create_env(self, num_envs: int, num_threads: int | None = None) -> "KitchenVectorEnv":
        return KitchenVectorEnv(
            self, self._simulator.create_env(num_envs, num_threads), self._simulator.model.nv
        )

    def vary(self, changes: Mapping[str, Any] | None = None, /, **more_changes: Any) -> Self:
        world = copy.copy(self)
        world._simulator = self._simulator.vary(changes, **more_changes)
        return world

    def serialize(self) -> tuple[Record, Arrays]:
        changes = self._simulator.dynamics_parameters.find_changes(self._simulator.dynamics)
        return {"kind": "family", "name": self.name, "varied": changes}, {}


class KitchenVectorEnv:
    """Wraps a MuJoCo vector environment. An action offsets each servo's target from its joint's position."""

    def __init__(self, world: Kitchen, mujoco_env: VectorEnv, qvel_dim: int) -> None:
        self._world = world
        self._mujoco_env = mujoco_env
        self._qvel_dim = qvel_dim

    def reset(self, initial_states: np.ndarray) -> StepResult:
        result = self._mujoco_env.reset(np.pad(initial_states, ((0, 0), (0, self._qvel_dim))))
        return self._convert_result(result, np.zeros((len(initial_states), len(ARM_JOINTS))))

    def step(self, actions: np.ndarray) -> StepResult:
        actions = self._world.project_actions(actions)
        targets = self._arm_qpos + MAX_JOINT_SPEED * self._world.period * actions
        return self._convert_result(self._mujoco_env.step(targets), actions)

    def _convert_result(self, result: StepResult, actions: np.ndarray) -> StepResult:
        states = result.states[:, : len(OBSERVATION)]
        self._arm_qpos = states[:, : len(ARM_JOINTS)]
        return result._replace(states=states, signals=self._world.compute_signals(states, actions).values)


def _format_subtask_reward(goal: Mapping[str, float]) -> str:
    """Return the expression that is 1 within `SUBTASK_TOLERANCE` of `goal`, and 0 elsewhere."""
    squared_distance = " + ".join(f"({signal} {-value:+g}) ** 2" for signal, value in goal.items())
    return f"sqrt({squared_distance}) < {SUBTASK_TOLERANCE}"
