"""Conversion of saved dynamics from version 1, which is that of a world record with no `dynamics_version`.

In version 1, `friction` was the largest coefficient of any colliding geom or pair, and `damping` and
`armature` left out the actuators' values. For the same physics, `value = scale * version1_value + offset`.
"""

import copy
from dataclasses import replace

import numpy as np

from surefoot.common.storage import Record
from surefoot.worlds.base import World
from surefoot.worlds.mujoco.friction import compute_max_friction
from surefoot.worlds.mujoco.parameters import DYNAMICS_VERSION, DynamicsParameter, DynamicsParameterSet
from surefoot.worlds.mujoco.simulator import Simulator


class _Version1ParameterSet(DynamicsParameterSet):
    """The parameters with version 1's nominal values. It parses changes, and is not for simulation."""

    def _define_parameters(self) -> dict[str, DynamicsParameter]:
        dof_ids = self._model.jnt_dofadr[self._joint_ids]
        version1_nominals = {
            "friction": np.array([compute_max_friction(self._model)]),
            "damping": self._model.dof_damping[dof_ids],
            "armature": self._model.dof_armature[dof_ids],
        }
        return {
            name: replace(parameter, nominal=version1_nominals.get(name, parameter.nominal))
            for name, parameter in super()._define_parameters().items()
        }


def get_dynamics_version(record: Record) -> int:
    """Return the version of the dynamics values in a world's record."""
    return int(record.get("dynamics_version", 1))


def compute_version1_conversion(world: Simulator) -> tuple[np.ndarray, np.ndarray]:
    """Return the `scale` and `offset`, each (dynamics_dim,), that convert a version 1 dynamics vector."""
    nominal = world.dynamics_parameters.nominal
    version1_nominal = _Version1ParameterSet(world.model, world.base).nominal
    is_changed = nominal != version1_nominal
    is_friction = np.array(world.dynamics_parameters.names) == "friction"
    scale = np.divide(nominal, version1_nominal, out=np.ones_like(nominal), where=is_friction)
    offset = np.subtract(
        nominal, version1_nominal, out=np.zeros_like(nominal), where=is_changed & ~is_friction
    )
    return scale, offset


def make_version1_view(world: Simulator) -> Simulator:
    """Return a copy of `world` with version 1 `dynamics_parameters` and `dynamics`. Do not simulate it."""
    scale, offset = compute_version1_conversion(world)
    parameters = _Version1ParameterSet(world.model, world.base)
    is_nominal = world.dynamics == world.dynamics_parameters.nominal
    version1_world = copy.copy(world)
    version1_world.dynamics_parameters = parameters
    version1_world.dynamics = np.where(is_nominal, parameters.nominal, (world.dynamics - offset) / scale)
    return version1_world


def migrate_record(record: Record, world: World) -> Record:
    """Return a world's `record` in the current version. `world` has the robot that the record describes."""
    if not (
        isinstance(world, Simulator) and record["kind"] == "mujoco" and get_dynamics_version(record) == 1
    ):
        return record
    dynamics = dict(record["dynamics"])
    for name, scale, offset in zip(
        world.dynamics_parameters.names, *compute_version1_conversion(world), strict=True
    ):
        if name in dynamics:
            dynamics[name] = float(scale * dynamics[name] + offset)
    return record | {"dynamics": dynamics, "dynamics_version": DYNAMICS_VERSION}
