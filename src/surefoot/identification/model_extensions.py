"""Physics that real logs show, that an MJCF can express, and that no dynamics parameter covers."""

from dataclasses import dataclass

import numpy as np

from surefoot.identification.objective import ShootingEstimate, ShootingObjective, compute_robust_costs
from surefoot.identification.replay import CONVERGED_ITERATIONS
from surefoot.logs.preprocessing.joint_geometry import JointLayout
from surefoot.worlds.mujoco import ground, introspection
from surefoot.worlds.mujoco.lowest_points import compute_lowest_points
from surefoot.worlds.mujoco.simulator import Simulator

STICTION_IMPEDANCE = 0.99  # at MuJoCo's default of 0.9, a joint creeps under a load below its friction
MAX_TABLE_DISTANCE = 0.015  # m; a window that comes this near the lowest logged point may touch a table
TABLE_OFFSETS = np.array([0, 0.001, 0.002, 0.0035, 0.005, 0.007, 0.01])  # m above the lowest logged point
MIN_TABLE_WINDOW_COUNT = 3
MIN_PENETRATION = 0.002  # m by which a replay without the table must pass below the logged motion
MIN_TABLE_GAIN = 0.1  # of the cost of the windows that may touch the table


@dataclass(frozen=True)
class ModelExtensions:
    """Edits to the MJCF. The default is none."""

    has_converged_solver: bool = False
    has_stiction: bool = False
    table_height: float | None = None  # m

    def extend_world(self, world: Simulator) -> Simulator:
        """Return `world` with these edits."""
        if self == ModelExtensions():
            return world
        spec = world.source.parse_spec()
        if self.has_converged_solver:
            spec.option.iterations = spec.option.ls_iterations = CONVERGED_ITERATIONS
        for joint in spec.joints if self.has_stiction else ():
            joint.solimp_friction[:2] = np.maximum(joint.solimp_friction[:2], STICTION_IMPEDANCE)
        if self.table_height is not None:
            ground.add_floor(spec).pos[2] = self.table_height
        return world.with_spec(spec)

    def list_notes(self) -> list[str]:
        notes = []
        if self.has_converged_solver:
            notes.append(
                "the model stops its solver too early to follow the log, "
                f"so the twin has {CONVERGED_ITERATIONS} iterations"
            )
        if self.has_stiction:
            notes.append(
                f"the joints hold still under load, so the twin's solimpfriction is {STICTION_IMPEDANCE}"
            )
        if self.table_height is not None:
            notes.append(
                "the robot pressed on a surface that the model lacks, "
                f"so the twin has a plane at z = {self.table_height:.3f} m"
            )
        return notes


def extend_objective(objective: ShootingObjective, extensions: ModelExtensions) -> ShootingObjective:
    """Return `objective` with `extensions` applied to its world."""
    world = extensions.extend_world(objective.world)
    return objective.with_replayer(
        objective.replayer.copy(world, add_contacts=extensions.table_height is not None)
    )


def find_extensions(
    objective: ShootingObjective, estimate: ShootingEstimate
) -> tuple[ModelExtensions, np.ndarray]:
    """Return the stiction and the table that a fixed base's log calls for, and parameters to match."""
    parameters = estimate.parameters
    # Real dry friction does not creep, though a window is too short to show that clearly.
    has_friction = objective.space.compute_reported_values(parameters)[
        objective.space.match_kinds("joint_friction")
    ].any()
    has_stiction = (
        bool(has_friction)
        and objective.has_model_error(estimate)
        and not objective.replayer.is_solver_truncated
    )
    table = _fit_contact_plane(objective, objective.compute_estimate(parameters))
    table_height, parameters = table or (None, parameters)
    return ModelExtensions(has_stiction=has_stiction, table_height=table_height), parameters


def _fit_contact_plane(
    objective: ShootingObjective, estimate: ShootingEstimate
) -> tuple[float, np.ndarray] | None:
    """Return the height of a horizontal surface that stops the robot, and parameters with its friction."""
    world = objective.world
    model = world.model
    windows = objective.windows
    geoms = np.flatnonzero(
        introspection.find_robot_bodies(model)[model.geom_bodyid]
        & ((model.geom_contype | model.geom_conaffinity) > 0)
    )
    if not len(geoms) or introspection.is_disabled(model, "CONTACT", "CONSTRAINT"):
        return None

    def compute_min_heights(states: np.ndarray) -> np.ndarray:
        heights = compute_lowest_points(model, geoms, states.reshape(-1, states.shape[-1])).heights
        return heights.reshape(len(states), -1).min(axis=1)

    measured = compute_min_heights(windows.states)
    simulated = compute_min_heights(
        JointLayout.from_model(model).add_offsets(windows.states, estimate.residuals[..., : 2 * model.nv])
    )
    lowest = measured.min()
    near = np.flatnonzero(measured < lowest + MAX_TABLE_DISTANCE)
    home_height = compute_min_heights(np.pad(world.home_qpos, (0, model.nv))[None])[0]
    if (
        np.count_nonzero((measured - simulated)[near] > MIN_PENETRATION) < MIN_TABLE_WINDOW_COUNT
        or home_height < lowest + MAX_TABLE_DISTANCE
    ):
        return None

    noise = objective.estimate_noise(estimate.residuals)
    baseline = compute_robust_costs(estimate.residuals[near] / noise)
    extended = extend_objective(objective.select_windows(near), ModelExtensions(table_height=lowest))
    if not np.array_equal(extended.world.dynamics_parameters.nominal, world.dynamics_parameters.nominal):
        return None  # the table would redefine `friction`
    is_friction = objective.space.match_kinds("friction")
    candidates = [np.where(is_friction, factor - 1, estimate.parameters) for factor in (0.1, 0.3, 1.0)]
    positions = extended.world.model.geom_pos.copy()
    table = np.flatnonzero(extended.world.model.geom_bodyid == 0)[-1]
    extended.replayer.model_fields["geom_pos"] = positions
    costs = np.empty((len(TABLE_OFFSETS), len(candidates)))
    for row, offset in zip(costs, TABLE_OFFSETS, strict=True):
        positions[table, 2] = lowest + offset
        row[:] = compute_robust_costs(extended.compute_residuals(np.array(candidates)) / noise).sum(axis=1)
    if costs.min() > (1 - MIN_TABLE_GAIN) * baseline.sum():
        return None
    best_offset, best_candidate = np.unravel_index(costs.argmin(), costs.shape)
    return float(lowest + TABLE_OFFSETS[best_offset]), candidates[best_candidate]
