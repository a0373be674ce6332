import numpy as np
import pytest

import surefoot as sf
from surefoot.common.commands import CommandSpec

# A 1 kg carriage on a vertical servo of 100 N/m, whose own weight is compensated.
LIFT_MJCF = """
<mujoco>
  <option timestep="0.005" integrator="implicitfast"/>
  <worldbody>
    <body name="carriage" gravcomp="1">
      <joint name="lift" type="slide" axis="0 0 1" range="-3 3"/>
      <geom size="0.1" mass="1"/>
    </body>
  </worldbody>
  <actuator><position name="lift" joint="lift" kp="100" kv="20" inheritrange="1"/></actuator>
</mujoco>
"""


class MappedTargetPolicy(sf.Policy):
    """Sends `compute_target(h)`, where h is the first of its `commands`."""

    def __init__(self, world, compute_target, commands):
        self.world = world
        self._compute_target = compute_target
        self._commands = CommandSpec(commands)

    @property
    def commands(self):
        return self._commands

    def step(self, obs, memory=None, reset=None, *, command=None):
        return self._compute_target(self.commands.to_batch(command, len(obs))[:, :1]), memory


@pytest.fixture(scope="session")
def lift(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lift")
    (directory / "lift.xml").write_text(LIFT_MJCF)
    (directory / "lift.toml").write_text(
        "mjcf = 'lift.xml'\nname = '<i>lift $x^{$'\nperiod = 0.05\nepisode_steps = 60\nstart = 'home'\n"
    )
    return sf.make_world(directory / "lift.toml")


@pytest.fixture(scope="session")
def make_lift_policy(lift):
    """A function from `compute_target` and the commands' ranges to a policy of the lift."""
    return lambda compute_target, **commands: MappedTargetPolicy(lift, compute_target, commands)


@pytest.fixture(scope="session")
def lift_result(lift, make_lift_policy):
    """Margins with a log of 0.8 kg of payload. An episode fails once the carriage sags by 0.05 m."""
    log_policy = make_lift_policy(np.positive, h=(-1, 1))
    log = sf.record(lift.vary(mass=1.8), log_policy, 600)
    policy = make_lift_policy(np.positive, h=(0.5, 0.5))
    return sf.measure_margins(policy, log, task="lift.pos > h - 0.05", episodes=24, progress=False)
