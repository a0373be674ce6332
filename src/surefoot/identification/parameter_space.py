"""The parameters of a fit, their priors, and their mapping to a world's dynamics vector.

Every parameter is 0 in the nominal model. A multiplicative parameter x scales its value by 1 + x, and an
additive one adds x to it. Forces are linear in these coordinates, so a Gauss-Newton model can trade one
parameter for another over a long distance.

A kind with several elements has one shared parameter and one for each element: a flat battery is then a
single change, and so is one weak motor. Each hinge also has a `zero`, its encoder offset.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from surefoot.common.errors import SurefootError, make_unknown_name_error
from surefoot.worlds.mujoco import introspection
from surefoot.worlds.mujoco.parameters import DynamicsParameter
from surefoot.worlds.mujoco.simulator import Simulator


class Prior(NamedTuple):
    """Scales of a Student-t prior: of log(1 + x) if multiplicative, otherwise of x in its own unit."""

    is_multiplicative: bool
    shared_scale: float | None  # None if the elements have no reason to change together
    element_scale: float


# An MJCF states masses and geometry well. It often has placeholders for gains, friction and rotor inertia.
PRIORS = {
    "gravity": Prior(True, 0.6, 0.6),
    "slope": Prior(False, 8.0, 8.0),
    "slope_y": Prior(False, 8.0, 8.0),
    "friction": Prior(True, 0.9, 0.9),
    "mass": Prior(True, 0.12, 0.2),
    "inertia": Prior(True, 0.4, 0.6),
    "com_x": Prior(False, None, 0.15),  # in units of the body's size
    "com_y": Prior(False, None, 0.15),
    "com_z": Prior(False, None, 0.15),
    "strength": Prior(True, 0.4, 0.4),
    "kp": Prior(True, 1.5, 0.3),
    "kd": Prior(True, 1.5, 0.4),
    "torque_limit": Prior(True, 0.5, 0.5),
    "damping": Prior(True, 1.5, 0.6),
    "joint_friction": Prior(True, 1.5, 0.8),
    "armature": Prior(True, 1.5, 0.6),
    "wind": Prior(False, 6.0, 6.0),
    "wind_y": Prior(False, 6.0, 6.0),
    "delay": Prior(False, 0.04, 0.04),
    "zero": Prior(False, None, 0.08),
}
PRIOR_DEGREES_OF_FREEDOM = 4.0
ENVIRONMENT_KINDS = ("gravity", "slope", "slope_y", "wind", "wind_y")
INERTIAL_KINDS = ("mass", "inertia", "com_x", "com_y", "com_z")
MIN_FACTOR = 1e-4  # keeps log(1 + x) finite
MIN_STEP_FACTOR = 0.02  # a value that has fallen further takes steps as if it had not, so it can recover
MAX_STEP_FACTOR = 4.0  # by which one step may scale a value
RELATIVE_STEP = 1e-5  # a short finite-difference step seldom straddles the onset of a contact
COM_STEP = 3e-6  # m; MuJoCo rounds a center of mass within a micrometer of its body's origin
TORQUE_LIMIT_SECANT_STEP = -0.15  # a limit that is not reached has no derivative


class ParameterSpace:
    """Maps (..., parameters) to (..., values): the world's dynamics vector, then the encoder offsets.

    Attributes:
        names: `kp` for a shared parameter, `kp.elbow` for an element's.
        kinds: (parameters,) each name without its element, such as `kp`.
        is_shared: (parameters,) true where a parameter changes every element of its kind.
        membership: (values, parameters) true where a parameter changes a value.
        trees: (parameters,) the kinematic tree that a parameter acts on, or -1 for several.
    """

    def __init__(self, world: Simulator, peak_torques: np.ndarray, knobs: Collection[str] | None) -> None:
        """`peak_torques` (actuators,) are the largest in the log. `knobs` restricts the parameters."""
        self._world = world
        model = world.model
        base_joints = world.base.joint_ids if world.base else ()
        hinges = np.setdiff1d(np.flatnonzero(model.jnt_type == introspection.HINGE), base_joints).astype(int)
        joint_names = introspection.list_names(model, "joint")
        self._encoder_dofs = model.jnt_dofadr[hinges]
        self.definitions = dict(world.dynamics_parameters.by_name)
        if len(hinges):
            elements = tuple(joint_names[joint] for joint in hinges)
            self.definitions["zero"] = DynamicsParameter("rad", np.zeros(len(hinges)), elements, low=-np.inf)
        if knobs is not None and not knobs:
            raise SurefootError("knobs is empty; name at least one, or give None to fit them all")
        for name in set(knobs or ()) - set(self.definitions):
            raise make_unknown_name_error("knob", name, self.definitions)
        self.nominal = np.append(world.dynamics, np.zeros(len(hinges)))
        slices = world.dynamics_parameters.slices | {"zero": slice(len(world.dynamics), len(self.nominal))}
        sizes = [len(definition.elements) for definition in self.definitions.values()]
        self._min_values = np.repeat([definition.low for definition in self.definitions.values()], sizes)
        self._max_values = np.repeat([definition.high for definition in self.definitions.values()], sizes)

        # A value is anchor + scale * x. Any torque limit above the peak torque is as good as the nominal one.
        self._anchors = self.nominal.copy()
        self._anchors[slices["torque_limit"]] = np.minimum(self.nominal[slices["torque_limit"]], peak_torques)
        self._scales = np.ones(len(self.nominal))
        self.names: list[str] = []
        columns = []
        prior_scales = []
        for name in (name for name in self.definitions if knobs is None or name in knobs):
            definition = self.definitions[name]
            prior = PRIORS[name]
            indices = np.arange(len(self.nominal))[slices[name]]
            if prior.is_multiplicative:
                anchors = self._anchors[indices]
                self._scales[indices] = np.where(
                    anchors > 0, anchors, _get_default_scale(world, name, peak_torques)
                )
            if len(indices) > 1 and prior.shared_scale is not None:
                self.names.append(name)
                columns.append(indices)
                prior_scales.append(prior.shared_scale)
            scale = (prior.shared_scale if len(indices) == 1 else None) or prior.element_scale
            self.names += [f"{name}.{element}".removesuffix(".") for element in definition.elements]
            columns += list(indices[:, None])
            prior_scales += np.broadcast_to(
                scale * (definition.element_scale if "com" in name else 1), len(indices)
            ).tolist()

        self.kinds = np.array([name.partition(".")[0] for name in self.names])
        self.prior_scales = np.array(prior_scales)
        self.membership = np.column_stack(
            [np.isin(np.arange(len(self.nominal)), column) for column in columns]
        )
        self.is_multiplicative = np.array([PRIORS[kind].is_multiplicative for kind in self.kinds])
        self.is_shared = np.array(
            [
                PRIORS[kind].shared_scale is not None and len(column) == len(self.definitions[kind].elements)
                for kind, column in zip(self.kinds, columns, strict=True)
            ]
        )
        self.trees = np.array([_find_tree(world, name) for name in self.names])
        first = self.membership.argmax(axis=0)
        can_decrease = (self.membership & (self.nominal > self._min_values)[:, None]).any(axis=0)
        can_increase = (self.membership & (self._anchors == self.nominal)[:, None]).any(axis=0)
        self.lower_bounds = np.where(
            self.is_multiplicative,
            (MIN_FACTOR - 1) * can_decrease,
            self._min_values[first] - self.nominal[first],
        )
        self.upper_bounds = np.where(can_increase, self._max_values[first] - self._anchors[first], 0.0)

    def __len__(self) -> int:
        return len(self.names)

    def match_kinds(self, *kinds: str) -> np.ndarray:
        """Return a (parameters,) mask of the parameters that belong to any of `kinds`."""
        return np.isin(self.kinds, kinds)

    def compute_values(self, parameters: np.ndarray) -> np.ndarray:
        """Return (..., values). A value that no parameter changes is exactly nominal."""
        log_factors = np.log1p(np.maximum(parameters, MIN_FACTOR - 1)) * self.is_multiplicative
        offsets = parameters * ~self.is_multiplicative
        changes = np.expm1(log_factors @ self.membership.T) + offsets @ self.membership.T
        values = np.clip(self._anchors + self._scales * changes, self._min_values, self._max_values)
        return np.where(changes == 0, self.nominal, values)

    def compute_dynamics(self, parameters: np.ndarray) -> np.ndarray:
        """Return the world's dynamics vectors, (..., dynamics)."""
        return self.compute_values(parameters)[..., : len(self._world.dynamics)]

    def compute_encoder_offsets(self, parameters: np.ndarray) -> np.ndarray:
        """Return (..., nv): the amount to add to each measured joint position to get the true one."""
        offsets = np.zeros((*parameters.shape[:-1], self._world.model.nv))
        offsets[..., self._encoder_dofs] = self.compute_values(parameters)[..., len(self._world.dynamics) :]
        return offsets

    def compute_reported_values(self, parameters: np.ndarray) -> np.ndarray:
        """Return (..., parameters) in physical units: one value, the total mass, or a kind's mean."""
        values = self.compute_values(parameters)
        totals = np.where(np.isinf(values), 0, values) @ self.membership
        totals = np.where(np.isinf(values) @ self.membership, np.inf, totals)
        return totals / np.where(self.kinds == "mass", 1, self.membership.sum(axis=0))

    def compute_standardized(self, parameters: np.ndarray) -> np.ndarray:
        """Return (..., parameters) in units of the prior's scale."""
        logarithms = np.log1p(np.maximum(parameters, MIN_FACTOR - 1))
        return np.where(self.is_multiplicative, logarithms, parameters) / self.prior_scales

    def compute_factors(self, parameters: np.ndarray) -> np.ndarray:
        """Return 1 + x, at least `MIN_STEP_FACTOR`, for a multiplicative parameter, and 1 for the others."""
        return np.where(self.is_multiplicative, np.maximum(1 + parameters, MIN_STEP_FACTOR), 1.0)

    def compute_prior_precisions(self, parameters: np.ndarray) -> np.ndarray:
        """Return the precisions of the Gaussian about nominal that has the prior's cost at `parameters`."""
        parameters = np.where(parameters == 0, 1e-6 * self.prior_scales, parameters)
        return self.compute_prior_costs(parameters) / parameters**2

    def compute_prior_costs(self, parameters: np.ndarray) -> np.ndarray:
        """Return (..., parameters): twice the negative log-density of the prior, relative to nominal."""
        squares = self.compute_standardized(parameters) ** 2
        return (PRIOR_DEGREES_OF_FREEDOM + 1) * np.log1p(squares / PRIOR_DEGREES_OF_FREEDOM)

    def compute_difference_steps(self, parameters: np.ndarray) -> np.ndarray:
        """Return each parameter's finite-difference step."""
        steps = RELATIVE_STEP * self.prior_scales * self.compute_factors(parameters)
        steps[self.match_kinds("com_x", "com_y", "com_z")] = COM_STEP
        limit_steps = np.where(parameters == 0, TORQUE_LIMIT_SECANT_STEP, -steps)
        return np.where(self.kinds == "torque_limit", limit_steps, steps)

    def correct_step(self, current: np.ndarray, proposed: np.ndarray) -> np.ndarray:
        """Return `proposed`, with its active elements set so that each value changes as linearly predicted.

        A shared factor and an element's multiply, so a step that trades one for the other would miss.
        """
        is_element = self.is_multiplicative & ~self.is_shared & (proposed != 0)
        is_parent = (self.kinds[:, None] == self.kinds) & self.is_shared
        shared_step = is_parent @ (proposed - current)
        corrected = proposed - shared_step * (proposed - current) / (1 + is_parent @ proposed)
        lower_bounds = np.maximum(self.lower_bounds, (1 + proposed) / MAX_STEP_FACTOR - 1)
        return np.where(is_element, np.clip(corrected, lower_bounds, self.upper_bounds), proposed)

    def round_delay(self, parameters: np.ndarray) -> np.ndarray:
        """Return `parameters` with the change in delay rounded to whole physics steps, as in MuJoCo."""
        timestep = self._world.model.opt.timestep
        return np.where(self.kinds == "delay", np.round(parameters / timestep) * timestep, parameters)


def _get_default_scale(world: Simulator, kind: str, peak_torques: np.ndarray) -> float:
    """Return a small but noticeable value, for an element that is 0 in the model and so has no scale."""
    inertia = float(np.median(1 / world.model.dof_invweight0))
    scales = {"armature": 0.05 * inertia, "joint_friction": 0.01 * float(np.median(peak_torques))}
    return scales.get(kind, inertia)


def _find_tree(world: Simulator, name: str) -> int:
    """Return the kinematic tree of the element in the parameter `name`, or -1 if it has no single one."""
    model = world.model
    kind, _, element = name.partition(".")
    if not element:
        return -1
    if kind in INERTIAL_KINDS:
        return int(
            introspection.find_body_trees(model)[introspection.list_names(model, "body").index(element)]
        )
    if kind in ("strength", "kp", "kd", "torque_limit"):
        joint = introspection.find_actuator_joints(model)[
            introspection.list_names(model, "actuator").index(element)
        ]
    else:
        joint = introspection.list_names(model, "joint").index(element)
    return int(model.dof_treeid[model.jnt_dofadr[joint]]) if joint >= 0 else -1
