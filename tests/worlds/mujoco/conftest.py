"""Fixtures that load test robots and simulate them with Surefoot and with unmodified MuJoCo."""

import functools
import warnings
from pathlib import Path

import mujoco
import numpy as np
import pytest

from surefoot.worlds.factory import make_world
from surefoot.worlds.mujoco.mjcf.packaged import find_package_file

MJCF_PATHS = {
    "walker": find_package_file("dm_control:suite/walker.xml"),
    "cheetah": find_package_file("dm_control:suite/cheetah.xml"),
    **{path.stem: path for path in (Path(__file__).parents[1] / "robots").glob("*.xml")},
}


class SimulationHarness:
    """Loads worlds by name, and applies one fixed action sequence in Surefoot or in MuJoCo."""

    @staticmethod
    def get_mjcf_path(name):
        """`name` is a key of `MJCF_PATHS`, a PACKAGE:PATH location, or one of Gymnasium's MJCF files."""
        return MJCF_PATHS.get(name) or find_package_file(
            name if ":" in name else f"gymnasium:envs/mujoco/assets/{name}.xml"
        )

    @staticmethod
    @functools.cache
    def load_world(name):
        return make_world(name if name == "walker" else SimulationHarness.get_mjcf_path(name))

    @staticmethod
    def make_actions(world, num_steps):
        """Return sinusoidal actions (num_steps, action_dim), in actuator units."""
        phases = 0.7 * np.arange(num_steps)[:, None] + 2 * np.arange(len(world.actions)) + 1
        return world.denormalize_actions(0.9 * np.sin(phases))

    @staticmethod
    def make_initial_state(world):
        return np.concatenate([world.home_qpos, np.full(world.model.nv, 0.2), np.zeros(world.model.na)])

    def run_surefoot(self, world, num_steps=12):
        """Return the final state of each environment."""
        num_envs = len(np.atleast_2d(world.dynamics))
        env = world.create_env(num_envs, num_threads=1)
        env.reset(np.tile(self.make_initial_state(world), (num_envs, 1)))
        for action in self.make_actions(world, num_steps):
            result = env.step(np.tile(action, (num_envs, 1)))
        assert not result.diverged.any()
        return result.states.squeeze()

    def run_mujoco(self, source, world, num_steps=12):
        """Return the final state of `source`, a path or an `MjSpec`, under the actions of `world`."""
        with warnings.catch_warnings(action="ignore"):
            model = (
                mujoco.MjModel.from_xml_path(str(source)) if isinstance(source, Path) else source.compile()
            )
        data = mujoco.MjData(model)
        state = self.make_initial_state(world)
        data.qpos, data.qvel, data.act = np.split(state, [model.nq, model.nq + model.nv])
        mujoco.mj_fwdPosition(model, data)
        for index in np.flatnonzero((model.actuator_biasprm[:, 1] < 0) & (model.actuator_history[:, 0] > 0)):
            # A servo's delay queue starts with the target that holds its initial position.
            targets = np.full(model.actuator_history[index, 0], data.actuator_length[index])
            mujoco.mj_initCtrlHistory(model, data, index, None, targets)
        for action in self.make_actions(world, num_steps):
            data.ctrl = action
            mujoco.mj_step(model, data, world.substeps)
        return np.concatenate([data.qpos, data.qvel, data.act])


@pytest.fixture(scope="session")
def harness():
    return SimulationHarness()


@pytest.fixture
def make_mjcf_world(tmp_path):
    """Return a function that makes a world from the contents of <worldbody>, <actuator> and <mujoco>."""

    def write_and_load(bodies, actuators='<motor joint="j" ctrlrange="-1 1"/>', extra_xml=""):
        path = tmp_path / "robot.xml"
        path.write_text(
            f"<mujoco>{extra_xml}<worldbody>{bodies}</worldbody><actuator>{actuators}</actuator></mujoco>"
        )
        return make_world(path)

    return write_and_load
