"""A faster approximation of a robot's physics, for training. Results are judged in the full model."""

import math

import mujoco
import numpy as np

from surefoot.training.control.recipes import get_recipe
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.mujoco.vector_env import MujocoVectorEnv

MIN_SPEEDUP = 1.5
MIN_SOLVER_ITERATIONS = 50
SOLVER_TOLERANCE = 1e-3
LINE_SEARCH_TOLERANCE = 0.1


def make_long_step_world(world: Simulator) -> Simulator:
    """Return `world` with the longest physics steps that training uses, or itself if that saves little."""
    substeps = math.ceil(world.period / get_recipe(world).max_timestep - 1e-6)
    return world.with_substeps(substeps) if substeps * MIN_SPEEDUP <= world.substeps else world


def create_fast_env(world: Simulator, dynamics: np.ndarray) -> MujocoVectorEnv:
    """Return one environment for each row of `dynamics`, with long steps and loose solver tolerances.

    The contact model stays the robot's: another friction cone or `impratio` changes how far soft feet sink.
    """
    options = world.model.opt
    fast_world = make_long_step_world(world)
    env = fast_world.with_dynamics(dynamics).create_env(len(dynamics))
    fields = {
        "opt.tolerance": max(options.tolerance, SOLVER_TOLERANCE),
        "opt.ls_tolerance": max(options.ls_tolerance, LINE_SEARCH_TOLERANCE),
    }
    if fast_world is not world:
        # Long steps need implicit damping, which diverges if the solver stops before it has converged.
        fields["opt.integrator"] = int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST)
        fields["opt.iterations"] = max(options.iterations, MIN_SOLVER_ITERATIONS)
        fields["opt.ls_iterations"] = max(options.ls_iterations, MIN_SOLVER_ITERATIONS)
    for name, values in fields.items():
        env.batch.expand(name)[:] = values
    return env
