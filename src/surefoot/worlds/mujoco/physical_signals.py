"""Contact, torque and power signals. They cost time, so a world reports them only on request."""

from collections.abc import Collection
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch

from surefoot.worlds.mujoco.feet import Feet
from surefoot.worlds.mujoco.introspection import (
    HINGE,
    SLIDE,
    find_actuator_joints,
    list_names,
    make_unique_name,
)

# The `MjData` fields that `PhysicalSignalReader.compute_signals` needs after every physics step.
SUBSTEP_FIELDS = ("actuator_force", "qfrc_actuator", "actuator_velocity", "qvel")


class PhysicalSignalNames(NamedTuple):
    """The names of the physical signals, in column order."""

    torques: list[str]  # by actuator
    peak_torques: list[str]  # by actuator
    powers: list[str]  # by actuator
    total_power: str
    foot_contacts: list[str]  # by foot
    non_foot_contacts: str | None  # None if the robot has no feet


class PhysicalSignalReader:
    """Computes the physical signals of a batch whose model has the sensors of `add_contact_sensors`.

    Attributes:
        names: The signals' names, which differ from every name in `reserved_names`.
        units: The unit of each signal by name, in column order; "" if dimensionless or unknown.
    """

    def __init__(self, model: mujoco.MjModel, feet: Feet, reserved_names: Collection[str]) -> None:
        joint_ids = find_actuator_joints(model)
        joint_types = np.where(joint_ids >= 0, model.jnt_type[joint_ids], -1)
        gears = model.actuator_gear[:, 0]
        drives_scalar_joint = (joint_types >= SLIDE) & (gears != 0)
        self._drives_scalar_joint = drives_scalar_joint
        self._gears = np.where(drives_scalar_joint, gears, 1.0)
        # A joint's `actuatorfrcrange` clamps `qfrc_actuator` and not `actuator_force`.
        is_only_actuator = (joint_ids[:, None] == joint_ids).sum(axis=1) == 1
        is_clamped = model.jnt_actfrclimited[joint_ids].astype(bool)
        self._uses_joint_force = drives_scalar_joint & is_only_actuator & is_clamped
        self._dof_ids = model.jnt_dofadr[joint_ids]

        self._foot_geom_ids = sorted({geom_id for geom_ids in feet.values() for geom_id in geom_ids})
        self._foot_membership = np.array([np.isin(self._foot_geom_ids, ids) for ids in feet.values()]).T
        self._sensor_address = model.nsensordata

        self.units: dict[str, str] = {}

        def add_signal(name: str, unit: str) -> str:
            name = make_unique_name(name, {*reserved_names, *self.units})
            self.units[name] = unit
            return name

        actuators = list_names(model, "actuator")
        torque_units = {
            actuator: {HINGE: "N m", SLIDE: "N"}.get(joint_type, "")
            for actuator, joint_type in zip(actuators, joint_types, strict=True)
        }
        self.names = PhysicalSignalNames(
            torques=[add_signal(f"{name}.torque", unit) for name, unit in torque_units.items()],
            peak_torques=[add_signal(f"{name}.peak_torque", unit) for name, unit in torque_units.items()],
            powers=[add_signal(f"{name}.power", "W") for name in actuators],
            total_power=add_signal("power", "W"),
            foot_contacts=[add_signal(f"{foot}.contact", "") for foot in feet],
            non_foot_contacts=add_signal("non_foot_contacts", "") if feet else None,
        )

    def add_contact_sensors(self, spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
        """Append sensors that count contacts to `spec`, the source of `model`.

        Each foot geom, and then the whole robot, gets two: for all contacts, and for self-collisions.
        """
        if not self._foot_geom_ids:
            return
        root_id = model.body_rootid[model.geom_bodyid[self._foot_geom_ids[0]]]
        root_name = spec.bodies[root_id].name = list_names(model, "body")[root_id]
        geom_names = {geom.name for geom in spec.geoms}
        targets = []
        for geom_id in self._foot_geom_ids:
            geom = spec.geoms[geom_id]
            geom.name = geom.name or make_unique_name(f"geom{geom_id}", geom_names)
            targets.append((mujoco.mjtObj.mjOBJ_GEOM, geom.name))
        found_field = 1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND)
        for object_type, name in [*targets, (mujoco.mjtObj.mjOBJ_XBODY, root_name)]:
            for reference in ({}, {"reftype": mujoco.mjtObj.mjOBJ_XBODY, "refname": root_name}):
                spec.add_sensor(
                    type=mujoco.mjtSensor.mjSENS_CONTACT,
                    objtype=object_type,
                    objname=name,
                    intprm=[found_field, 0, 1],  # the data fields, no reduction, and one slot
                    **reference,
                )

    def compute_signals(self, batch: Batch, substeps: dict[str, np.ndarray]) -> np.ndarray:
        """Return the signals (num_envs, num_signals) of one control step, as float32.

        `substeps` has `SUBSTEP_FIELDS`, each (num_envs, num_substeps, ...).
        """
        torques = np.where(
            self._uses_joint_force,
            substeps["qfrc_actuator"][..., self._dof_ids],
            substeps["actuator_force"] * self._gears,
        )
        # `qvel` is the velocity after the physics step, with which the integrator moves the joint.
        powers = torques * np.where(
            self._drives_scalar_joint, substeps["qvel"][..., self._dof_ids], substeps["actuator_velocity"]
        )
        blocks = [
            torques.mean(axis=1),
            np.abs(torques).max(axis=1),
            powers.mean(axis=1),
            np.abs(powers).mean(axis=1).sum(axis=1, keepdims=True),
        ]
        if self._foot_geom_ids:
            counts = batch.bind("sensordata")[:, self._sensor_address :]
            external_counts = counts[:, ::2] - counts[:, 1::2]
            foot_counts = external_counts[:, :-1]
            blocks.append(foot_counts @ self._foot_membership > 0)
            blocks.append(external_counts[:, -1:] - foot_counts.sum(axis=1, keepdims=True))
        return np.concatenate(blocks, axis=1, dtype=np.float32)
