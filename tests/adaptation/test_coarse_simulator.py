import numpy as np
import pytest

import surefoot as sf
from surefoot.adaptation.coarse_simulator import find_coarse_simulator
from surefoot.policies.numpy_mlp import NumpyMLP

STIFF_SPRING_MJCF = """
<mujoco>
  <option timestep="0.004"/>
  <worldbody>
    <body><joint name="j" type="slide" stiffness="1e5"/><geom size="0.1" mass="1"/></body>
  </worldbody>
  <actuator><motor joint="j" ctrlrange="-50 50"/></actuator>
</mujoco>
"""


def test_coarse_walker_has_fewer_substeps_and_similar_return(walker_model):
    world = walker_model.world
    policy = walker_model.prompt("run")
    coarse_world = find_coarse_simulator(world, policy, sf.record(world, policy, 300).states[::5])
    assert coarse_world.substeps <= world.substeps / 2
    exact_return = sf.evaluate(world, "run", policy, episodes=2)["policy"].mean
    coarse_return = sf.evaluate(coarse_world, "run", policy, episodes=2)["policy"].mean
    assert coarse_return == pytest.approx(exact_return, rel=0.15)
    assert coarse_return != exact_return


def test_stiff_model_keeps_its_timestep(tmp_path):
    """The spring oscillates at 50 Hz, which a timestep of 10 ms cannot resolve."""
    (tmp_path / "spring.xml").write_text(STIFF_SPRING_MJCF)
    world = sf.make_world(tmp_path / "spring.xml")
    zero_actor = NumpyMLP(((np.zeros((len(world.observation), 1)), np.zeros(1)),))
    policy = sf.LatentPolicy(world, zero_actor, np.zeros(0), np.zeros(0))
    assert world.substeps > 2
    assert find_coarse_simulator(world, policy, sf.collect(world, 60).states) is world
