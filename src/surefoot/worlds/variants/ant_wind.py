"""Gymnasium's Ant in a viscous wind of 4 m/s, from one of 20 directions."""

import numpy as np

from surefoot.common.settings import FB_METHODS, AgentSettings, BeliefSettings, HilpSettings, PretrainSettings
from surefoot.worlds.base import StepResult, VectorEnv
from surefoot.worlds.mujoco.mjcf.packaged import load_packaged_source
from surefoot.worlds.mujoco.robot_file import RobotConfig
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.variants.base import VariantWorld

ANT_MJCF = "gymnasium:envs/mujoco/assets/ant.xml"
WIND_SPEED = 4.0  # m/s
VISCOSITY = 0.05  # Pa s
# Degrees, by variant. Each held-out direction lies between two training directions.
WIND_ANGLES = 18.0 * np.array([*(index for index in range(20) if index % 5 != 2), *range(2, 20, 5)])
RESET_NOISE_SCALE = 0.1
NUM_UNOBSERVED_COORDINATES = 2  # the torso's x and y, which come first in qpos
FB_SETTINGS = PretrainSettings(  # for the data of experts
    features=HilpSettings(dimensions=16, hidden=(64,)),
    agent=AgentSettings(actor=(256, 256), critic=(128, 128), slowing=8000, cloning=100),
    belief=BeliefSettings(window=50, updates=600),
)


class AntWind(VariantWorld):
    """Ant-v5's initial states, reward and observation, with no contact forces. A fall does not terminate."""

    held_out_variants = range(16, 20)
    num_variants = 20
    period = 0.05
    episode_steps = 256
    pretrain_defaults = dict.fromkeys(FB_METHODS, FB_SETTINGS)

    def __init__(self, name: str) -> None:
        source = load_packaged_source(ANT_MJCF)
        spec = source.parse_spec()
        spec.option.viscosity = VISCOSITY
        simulator = Simulator(source.with_spec(spec), RobotConfig(mjcf=ANT_MJCF, period=self.period))
        self._simulator = simulator
        self.actions = simulator.actions
        self.ranges = {"root.pos_z": (0.2, 1.0), "root.vel_x": (-5.0, 5.0), "root.vel_y": (-5.0, 5.0)}
        control_cost = " + ".join(f"{action} ** 2" for action in self.actions)
        self.tasks = {"forward": f"(0.2 <= root.pos_z <= 1) + root.vel_x - 0.5 * ({control_cost})"}
        first_column = simulator.signal_columns["root.pos_z"]
        obs_dim = simulator.model.nq + simulator.model.nv - NUM_UNOBSERVED_COORDINATES
        super().__init__(name, [*simulator.signal_columns][first_column : first_column + obs_dim])

    def sample_initial_states(
        self, rng: np.random.Generator, num_envs: int, explore: bool = False
    ) -> np.ndarray:
        model = self._simulator.model
        qpos = model.qpos0 + rng.uniform(-RESET_NOISE_SCALE, RESET_NOISE_SCALE, (num_envs, model.nq))
        qvel = RESET_NOISE_SCALE * rng.normal(size=(num_envs, model.nv))
        return np.hstack([qpos, qvel])

    def create_env(self, num_envs: int, num_threads: int | None = None) -> "AntWindVectorEnv":
        angles = np.radians(WIND_ANGLES[self._get_env_variants(num_envs)])[:, None]
        slices = self._simulator.dynamics_parameters.slices
        dynamics = np.tile(self._simulator.dynamics, (num_envs, 1))
        dynamics[:, slices["wind"]] = WIND_SPEED * np.cos(angles)
        dynamics[:, slices["wind_y"]] = WIND_SPEED * np.sin(angles)
        return AntWindVectorEnv(
            self, self._simulator.with_dynamics(dynamics).create_env(num_envs, num_threads)
        )


class AntWindVectorEnv:
    """Wraps a MuJoCo vector environment, and reduces its states and signals to those of AntWind."""

    def __init__(self, world: AntWind, mujoco_env: VectorEnv) -> None:
        self._world = world
        self._mujoco_env = mujoco_env

    def reset(self, initial_states: np.ndarray) -> StepResult:
        actions = np.zeros((len(initial_states), len(self._world.actions)))
        return self._convert_result(self._mujoco_env.reset(initial_states), actions)

    def step(self, actions: np.ndarray) -> StepResult:
        return self._convert_result(self._mujoco_env.step(actions), actions)

    def _convert_result(self, result: StepResult, actions: np.ndarray) -> StepResult:
        states = result.states[:, NUM_UNOBSERVED_COORDINATES:]
        return result._replace(states=states, signals=self._world.compute_signals(states, actions).values)
