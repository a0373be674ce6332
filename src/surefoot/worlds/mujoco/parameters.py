"""Dynamics parameters as one flat vector of named physical values, and the MuJoCo fields that they set.

Fields are always computed from the nominal model, so applying a change twice equals applying it once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError, make_unknown_name_error
from surefoot.common.storage import Record
from surefoot.worlds.mujoco import actuator_parameters, friction
from surefoot.worlds.mujoco.introspection import (
    FREE,
    MobileBase,
    find_position_servos,
    find_robot_bodies,
    is_disabled,
    list_names,
)
from surefoot.worlds.mujoco.model_fields import BatchedFields

DYNAMICS_VERSION = 2  # of the parameters' definitions; `parameter_migration` converts earlier versions
AIR_DENSITY = 1.204  # kg/m^3, used when there is wind in a model with no fluid
MAX_DELAY = 1.0  # seconds
MIN_DELAY = 1e-9  # seconds; less is rounding error, which MuJoCo would turn into a whole physics step
_DISABLING_FLAGS = {  # a parameter is omitted if the model sets one of its `mjDSBL_*` flags
    **dict.fromkeys(["gravity", "slope", "slope_y"], ("GRAVITY",)),
    "friction": ("CONTACT", "CONSTRAINT"),
    "joint_friction": ("FRICTIONLOSS", "CONSTRAINT"),
    "damping": ("DAMPER",),
}
_BODY_PARAMETERS = ("mass", "inertia", "com_x", "com_y", "com_z")

ParameterValues = Mapping[str, np.ndarray]  # (num_envs, num_elements) by parameter name


@dataclass(frozen=True)
class DynamicsParameter:
    """One physical quantity: a scalar, or one value for each body, joint or actuator."""

    unit: str
    nominal: np.ndarray  # (num_elements,)
    elements: tuple[str, ...] = ("",)  # names of the bodies, joints or actuators; ("",) for a scalar
    low: float = 0.0  # bounds of the physically valid values
    high: float = np.inf
    element_scale: np.ndarray | float = 1.0  # each link's length or joint's inertia, to scale offsets by


class DynamicsParameterSet:
    """The dynamics parameters of one model, and their layout in a dynamics vector.

    Attributes:
        by_name: Each parameter by its name, such as "gravity" or "mass".
        names: The name of each entry of a dynamics vector, such as "gravity" or "mass.torso".
        nominal: The dynamics vector (dynamics_dim,) of the unmodified model.
        slices: Each parameter's entries in a dynamics vector.
    """

    def __init__(self, model: mujoco.MjModel, base: MobileBase | None) -> None:
        self._model = model
        self._body_ids = np.flatnonzero((model.body_weldid > 0) & (model.body_mass > 0))
        base_joint_ids = base.joint_ids if base else ()
        self._joint_ids = np.setdiff1d(np.flatnonzero(model.jnt_type != FREE), base_joint_ids)
        is_servo = find_position_servos(model)
        has_affine_bias = model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
        self._kp_actuator_ids = np.flatnonzero(is_servo)
        self._kd_actuator_ids = np.flatnonzero(
            is_servo | (has_affine_bias & (model.actuator_biasprm[:, 2] < 0))
        )
        self._scalable_actuator_ids = actuator_parameters.find_scalable_actuators(model)
        self._nominal_friction = friction.compute_nominal_friction(model, base)
        self._is_robot_body = find_robot_bodies(model)[self._body_ids]
        has_gravcomp = model.body_gravcomp[self._body_ids] != 0
        self._gravcomp_body_ids = self._body_ids[self._is_robot_body & has_gravcomp]

        self.by_name = {
            name: parameter
            for name, parameter in self._define_parameters().items()
            if parameter.elements and not is_disabled(model, *_DISABLING_FLAGS.get(name, ()))
        }
        self.names = tuple(
            f"{name}.{element}".removesuffix(".")
            for name, parameter in self.by_name.items()
            for element in parameter.elements
        )
        self.nominal = np.concatenate([parameter.nominal for parameter in self.by_name.values()])
        stops = np.cumsum([len(parameter.elements) for parameter in self.by_name.values()])
        self.slices = {
            name: slice(stop - len(parameter.elements), stop)
            for (name, parameter), stop in zip(self.by_name.items(), stops, strict=True)
        }

    def _define_parameters(self) -> dict[str, DynamicsParameter]:
        """Return every parameter in vector order, including those with no elements in this model."""
        model = self._model
        bodies = self._body_ids
        joints = self._joint_ids

        def define_scalar(unit: str, value: float, **bounds: Any) -> DynamicsParameter:
            return DynamicsParameter(unit, np.array([value], dtype=float), **bounds)

        def define_vector(
            element_type: str, ids: np.ndarray, unit: str, values: np.ndarray, **options: Any
        ) -> DynamicsParameter:
            names = list_names(model, element_type)
            elements = tuple(names[element_id] for element_id in ids)
            return DynamicsParameter(unit, values[ids].astype(float), elements, **options)

        gravity = model.opt.gravity
        # Adding or subtracting from 0.0 turns -0.0 into 0.0.
        slope = np.degrees(np.arctan2(-gravity[0], 0.0 - gravity[2])) + 0.0
        slope_y = np.degrees(np.arctan2(-gravity[1], np.hypot(*gravity[::2]))) + 0.0
        gyration_radii = np.sqrt(model.body_inertia[bodies].max(axis=1) / model.body_mass[bodies])
        link_lengths = np.maximum(2 * gyration_radii, np.linalg.norm(model.body_ipos[bodies], axis=1))
        joint_inertias = 1 / model.dof_invweight0[model.jnt_dofadr[joints]]
        torque_limits = actuator_parameters.compute_torque_limits(model)
        joint_quantities = {
            "damping": ("N m s/rad", actuator_parameters.compute_joint_totals(model, "damping")),
            "joint_friction": ("N m", model.dof_frictionloss[model.jnt_dofadr]),
            "armature": ("kg m^2", actuator_parameters.compute_joint_totals(model, "armature")),
        }
        return {
            "gravity": define_scalar("m/s^2", float(np.linalg.norm(gravity))),
            "slope": define_scalar("deg", slope, low=-180, high=180),
            "slope_y": define_scalar("deg", slope_y, low=-90, high=90),
            **({"friction": define_scalar("", self._nominal_friction)} if self._nominal_friction else {}),
            "mass": define_vector("body", bodies, "kg", model.body_mass, low=1e-9),
            "inertia": define_vector("body", bodies, "x", np.ones(model.nbody), low=1e-9),
            **{
                f"com_{axis}": define_vector(
                    "body", bodies, "m", model.body_ipos[:, column], low=-np.inf, element_scale=link_lengths
                )
                for column, axis in enumerate("xyz")
            },
            "strength": define_vector("actuator", self._scalable_actuator_ids, "x", np.ones(model.nu)),
            "kp": define_vector("actuator", self._kp_actuator_ids, "N m/rad", -model.actuator_biasprm[:, 1]),
            "kd": define_vector(
                "actuator", self._kd_actuator_ids, "N m s/rad", 0.0 - model.actuator_biasprm[:, 2]
            ),
            "torque_limit": define_vector("actuator", np.arange(model.nu), "N m", torque_limits),
            **{
                name: define_vector("joint", joints, unit, values, element_scale=joint_inertias)
                for name, (unit, values) in joint_quantities.items()
            },
            "wind": define_scalar("m/s", model.opt.wind[0], low=-np.inf),
            "wind_y": define_scalar("m/s", model.opt.wind[1], low=-np.inf),
            "delay": define_scalar("s", model.actuator_delay.max(initial=0.0), high=MAX_DELAY),
        }

    def apply_changes(self, dynamics: np.ndarray, changes: Mapping[str, Any]) -> np.ndarray:
        """Return a copy of `dynamics` (..., dynamics_dim) with `changes` applied.

        A change maps an entry ("mass.torso") or a parameter ("mass") to a number, or to a multiple of the
        nominal value such as "1.3x". A parameter's name selects all of the robot's elements, and entries
        override it. A number for "mass" is the robot's total mass.
        """
        dynamics = dynamics.copy()
        for name, change in sorted(changes.items(), key=lambda item: "." in item[0]):
            indices = self._find_indices(name)
            dynamics[..., indices] = self._parse_change(name, change, self.nominal[indices])
        return dynamics

    def _find_indices(self, name: str) -> np.ndarray:
        """Return the vector indices that a parameter or entry `name` selects, without scene objects."""
        if name in self.slices:
            indices = np.arange(len(self.names))[self.slices[name]]
            return indices[self._is_robot_body] if name in _BODY_PARAMETERS else indices
        if name in self.names:
            return np.array([self.names.index(name)])
        prefix = f"{name.partition('.')[0]}."
        entry_names = [entry_name for entry_name in self.names if entry_name.startswith(prefix)]
        raise make_unknown_name_error("dynamics parameter", name, entry_names or self.by_name)

    def _parse_change(self, name: str, change: Any, nominal: np.ndarray) -> np.ndarray:
        """Return the validated values that `change` gives to entries with these `nominal` values."""
        parameter = self.by_name[name.partition(".")[0]]
        text = str(change).strip().lower()
        try:
            number = float(text.removesuffix("x"))
        except ValueError:
            number = np.nan
        if not np.isfinite(number):
            hint = "; the decimal mark is a point" if "," in text else ""
            raise SurefootError(
                f"{name}={change} is neither a finite number nor a multiple such as 1.3x{hint}"
            )
        if not text.endswith("x"):
            values = nominal * (number / nominal.sum()) if name == "mass" else np.full(len(nominal), number)
        elif (np.isfinite(nominal) & (nominal != 0)).any():
            values = nominal * np.where(np.isfinite(nominal), number, 1.0)
        else:
            nominal_text = f"{nominal[0]:g}" if np.isfinite(nominal[0]) else "unlimited"
            raise SurefootError(
                f"{name} is {nominal_text} in this model, so {change} changes nothing; give an absolute value"
            )
        if not ((parameter.low <= values) & (values <= parameter.high)).all():
            raise SurefootError(
                f"{name}={change} is outside its range, "
                f"{parameter.low:g} to {parameter.high:g} {parameter.unit}"
            )
        return values

    def summarize(self) -> Record:
        """Return each parameter's unit and nominal values as JSON data, with None for an infinite value."""
        summary = {}
        for name, parameter in self.by_name.items():
            values = [value if np.isfinite(value) else None for value in parameter.nominal.tolist()]
            is_scalar = parameter.elements == ("",)
            nominal = values[0] if is_scalar else dict(zip(parameter.elements, values, strict=True))
            summary[name] = {"unit": parameter.unit, "nominal": nominal}
        return summary

    def find_changes(self, dynamics: np.ndarray) -> dict[str, float]:
        """Return the non-nominal entries of `dynamics` (dynamics_dim,), as `apply_changes` takes them."""
        return {
            self.names[index]: float(dynamics[index]) for index in np.flatnonzero(dynamics != self.nominal)
        }

    def compute_actuator_delays(self, delay: np.ndarray | float) -> np.ndarray:
        """Return each actuator's delay in seconds, (..., nu), for values (...) of the `delay` parameter.

        The parameter is the longest delay. The others keep their differences from it, down to 0.
        """
        shift = np.asarray(delay, dtype=float) - self.by_name["delay"].nominal[0]
        delays = self._model.actuator_delay + shift[..., None]
        return np.where(delays < MIN_DELAY, 0.0, delays)

    def compute_model_fields(self, dynamics: np.ndarray) -> dict[str, np.ndarray]:
        """Return the model fields, each (num_envs, ...), that `dynamics` (num_envs, dynamics_dim) changes."""
        values = {name: dynamics[:, columns] for name, columns in self.slices.items()}
        changed = {name for name in values if (values[name] != self.by_name[name].nominal).any()}
        fields = BatchedFields(self._model, len(dynamics))
        if changed:
            self._set_global_fields(fields, values, changed)
            self._set_body_fields(fields, values, changed)
            self._set_actuator_fields(fields, values, changed)
            self._set_joint_fields(fields, values, changed)
        return dict(fields)

    def _set_global_fields(self, fields: BatchedFields, values: ParameterValues, changed: set[str]) -> None:
        model = self._model
        if changed & {"gravity", "slope", "slope_y"}:
            pitch = np.radians(values["slope"])
            roll = np.radians(values["slope_y"])
            up = np.hstack([np.sin(pitch) * np.cos(roll), np.sin(roll), np.cos(pitch) * np.cos(roll)])
            fields["opt.gravity"][:] = 0.0 - values["gravity"] * up
        if "friction" in changed:
            friction.scale_sliding_friction(model, fields, values["friction"][:, 0] / self._nominal_friction)
        if changed & {"wind", "wind_y"}:
            fields["opt.wind"][:, :2] = np.hstack([values["wind"], values["wind_y"]])
            if model.opt.density == model.opt.viscosity == 0:  # wind has no effect without a fluid
                fields["opt.density"][fields["opt.wind"].any(axis=1)] = AIR_DENSITY

    def _set_body_fields(self, fields: BatchedFields, values: ParameterValues, changed: set[str]) -> None:
        if changed & {"mass", "inertia"}:
            mass_ratios = values["mass"] / self.by_name["mass"].nominal
            fields["body_mass"][:, self._body_ids] = values["mass"]
            fields["body_inertia"][:, self._body_ids] *= (mass_ratios * values["inertia"])[..., None]
        if "mass" in changed and len(body_ids := self._gravcomp_body_ids):
            # The controller compensates the nominal mass, and MuJoCo multiplies gravcomp by the actual one.
            corrections = self._model.body_mass[body_ids] / fields["body_mass"][:, body_ids]
            fields["body_gravcomp"][:, body_ids] *= corrections
        for column, axis in enumerate("xyz"):
            if f"com_{axis}" in changed:
                fields["body_ipos"][:, self._body_ids, column] = values[f"com_{axis}"]

    def _set_actuator_fields(self, fields: BatchedFields, values: ParameterValues, changed: set[str]) -> None:
        model = self._model
        actuator_parameters.set_muscle_peak_forces(model, fields)
        is_pid = model.actuator_gaintype == mujoco.mjtGain.mjGAIN_PID  # its gainprm[0] is ki
        if "kp" in changed:
            actuator_ids = self._kp_actuator_ids
            ratios = values["kp"] / self.by_name["kp"].nominal
            fields["actuator_gainprm"][:, actuator_ids, 0] *= np.where(is_pid[actuator_ids], 1.0, ratios)
            fields["actuator_biasprm"][:, actuator_ids, :2] *= ratios[..., None]
        if "kd" in changed:
            actuator_ids = self._kd_actuator_ids
            fields["actuator_biasprm"][:, actuator_ids, 2] = -values["kd"]
            # A velocity servo keeps its setpoint only if its gain is scaled too.
            is_velocity_servo = ~(find_position_servos(model) | is_pid)[actuator_ids]
            ratios = values["kd"][:, is_velocity_servo] / self.by_name["kd"].nominal[is_velocity_servo]
            fields["actuator_gainprm"][:, actuator_ids[is_velocity_servo], 0] *= ratios
        if "torque_limit" in changed:
            actuator_parameters.set_torque_limits(model, fields, values["torque_limit"])
        if "strength" in changed:
            strength = np.ones((len(values["strength"]), model.nu))
            strength[:, self._scalable_actuator_ids] = values["strength"]
            actuator_parameters.set_strength(model, fields, strength)
        if "delay" in changed:
            # On a whole number of steps, rounding in MuJoCo's clock would add one more about half the time.
            fields["actuator_delay"][:] = self.compute_actuator_delays(values["delay"][:, 0]) * (1 - 1e-6)

    def _set_joint_fields(self, fields: BatchedFields, values: ParameterValues, changed: set[str]) -> None:
        model = self._model
        for name in sorted(changed & {"damping", "armature"}):
            totals = np.tile(actuator_parameters.compute_joint_totals(model, name), (len(values[name]), 1))
            totals[:, self._joint_ids] = values[name]
            actuator_parameters.set_joint_totals(model, fields, name, totals)
        if "joint_friction" in changed:
            dof_mask = np.isin(model.dof_jntid, self._joint_ids)
            columns = np.searchsorted(self._joint_ids, model.dof_jntid[dof_mask])
            fields["dof_frictionloss"][:, dof_mask] = values["joint_friction"][:, columns]
