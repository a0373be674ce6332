"""From logs to a twin: sample windows, search, select and fit the changes, and validate them."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from surefoot.common.errors import format_names
from surefoot.common.storage import Record
from surefoot.common.threads import use_single_blas_thread
from surefoot.identification import uncertainty
from surefoot.identification.ensemble_fit import EnsembleFit, fit_ensemble
from surefoot.identification.global_search import search_globally
from surefoot.identification.measurement_model import MeasurementModel
from surefoot.identification.model_extensions import ModelExtensions
from surefoot.identification.model_selection import ModelFit, fit_model, needs_ensemble_fit
from surefoot.identification.objective import ShootingObjective
from surefoot.identification.parameter_space import ParameterSpace
from surefoot.identification.replay import Replayer
from surefoot.identification.sensor_selection import select_sensors
from surefoot.identification.shooting_windows import sample_windows, scale_window_count
from surefoot.identification.twin import Twin
from surefoot.identification.validation import MIN_MOTION, validate_ensemble_fit, validate_fit
from surefoot.logs import Log
from surefoot.logs.preprocessing.joint_geometry import JointLayout
from surefoot.logs.preprocessing.pipeline import build_trajectories, merge_notes
from surefoot.logs.preprocessing.state_trajectory import StateTrajectory
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.mujoco.simulator import Simulator

SAMPLE_ROW_COUNT = 1024  # of each log, at which torques and contacts are computed
SEARCH_WINDOW_COUNTS = (24, 48)
SEARCH_BUDGET = 80_000  # physics steps times degrees of freedom, in the windows on which changes are selected
CONTACT_COST = 2  # the factor by which a moving base's contacts slow a step
TRACE_COUNT = 6
ENSEMBLE_NOTE = (
    "the model's solver stops too early for a repeatable replay on slippery ground, "
    "so only the friction, delay, strength and payload were fitted, on a coarse grid"
)


class FitSummary(NamedTuple):
    """The parts of a twin that depend on the kind of fit."""

    held_out: ShootingObjective  # in the model with `extensions`
    parameters: np.ndarray  # (parameters,)
    plausible: np.ndarray  # (samples, dynamics_dim)
    changes: tuple[uncertainty.ParameterChange, ...] = ()
    extensions: ModelExtensions = ModelExtensions()
    notes: tuple[str, ...] = ()


def fit_twin(world: World, logs: Sequence[Log], knobs: Sequence[str] | None = None, seed: int = 0) -> Twin:
    """Return `world` fitted to `logs`. `knobs` restricts what may change."""
    advice = "adapt with the method found or refit or, if the model has a belief, belief or online"
    world = require_simulator(world, "fitting a twin", advice)
    trajectories = build_trajectories(logs, world)
    with use_single_blas_thread():
        return _fit_trajectories(world, trajectories, knobs, np.random.default_rng(seed))


def _fit_trajectories(
    world: Simulator,
    trajectories: Sequence[StateTrajectory],
    knobs: Sequence[str] | None,
    rng: np.random.Generator,
) -> Twin:
    start_time = time.perf_counter()
    measurement = MeasurementModel.from_trajectories(world, trajectories)
    windows, held_out_windows = sample_windows(world, trajectories, measurement.sensor_names, rng)
    peak_torques, has_contacts = _inspect_trajectories(world, trajectories, rng)
    space = ParameterSpace(world, peak_torques, knobs)
    replayer = Replayer(world, measurement.without_sensors(), has_contacts)

    window_cost = windows.horizon / windows.timestep * world.model.nv * (CONTACT_COST if world.base else 1)
    search_count = int(np.clip(SEARCH_BUDGET / window_cost, *SEARCH_WINDOW_COUNTS))
    search_windows = slice(scale_window_count(world, search_count))
    search = ShootingObjective(space, replayer, windows).select_windows(search_windows)
    estimate = search_globally(search)
    replayer = replayer.copy(measurement=select_sensors(search, measurement, estimate))
    objective = ShootingObjective(space, replayer, windows)
    fit = fit_model(objective, search.with_replayer(replayer), estimate, may_extend=knobs is None)

    original = ShootingObjective(space, replayer, held_out_windows)
    held_out = original.with_replayer(fit.objective.replayer)
    validation = validate_fit(original, held_out, fit.estimate)
    ensemble = None
    if needs_ensemble_fit(objective, fit, is_trusted=not validation.doubt):
        ensemble = fit_ensemble(objective, fit.estimate.parameters)
    if ensemble:
        validation = validate_ensemble_fit(original, ensemble.parameters)
    if not validation.is_accepted:
        summary = FitSummary(original, np.zeros(len(space)), world.dynamics[None])
    elif ensemble:
        summary = _summarize_ensemble_fit(original, ensemble)
    else:
        summary = _summarize_model_fit(held_out, fit, rng)
    notes = merge_notes(
        [trajectory.log for trajectory in trajectories], [trajectory.notes for trajectory in trajectories]
    )
    return Twin(
        world=summary.held_out.world.with_dynamics(space.compute_dynamics(summary.parameters)),
        changes=summary.changes,
        undetermined=uncertainty.list_undetermined(space, fit.full_linearization, summary.parameters != 0),
        horizon=held_out_windows.horizon,
        error_before=validation.error_before,
        error_after=validation.error_after,
        unexplained=validation.unexplained,
        doubt=validation.doubt,
        notes=(*notes, *summary.notes, *_list_cautions(replayer.measurement, trajectories, summary.changes)),
        seconds=time.perf_counter() - start_time,
        simulator_steps=replayer.physics_step_count // world.substeps,
        plausible=summary.plausible,
        traces=_compute_traces(original, summary.held_out, summary.parameters),
        extensions=summary.extensions,
    )


def _summarize_model_fit(held_out: ShootingObjective, fit: ModelFit, rng: np.random.Generator) -> FitSummary:
    changes: tuple[uncertainty.ParameterChange, ...] = ()
    plausible = fit.objective.space.compute_dynamics(fit.estimate.parameters[None])
    if fit.estimate.active.any():
        linearization = fit.linearize_active()
        changes = uncertainty.describe_changes(fit.objective, linearization, fit.full_linearization.model)
        plausible = uncertainty.sample_dynamics(fit.objective, linearization, rng)
    notes = tuple(fit.extensions.list_notes())
    return FitSummary(held_out, fit.estimate.parameters, plausible, changes, fit.extensions, notes)


def _summarize_ensemble_fit(held_out: ShootingObjective, fit: EnsembleFit) -> FitSummary:
    changes = uncertainty.describe_sampled_changes(held_out.space, fit.parameters, fit.samples)
    plausible = held_out.space.compute_dynamics(fit.samples)
    return FitSummary(held_out, fit.parameters, plausible, changes, notes=(ENSEMBLE_NOTE,))


def _inspect_trajectories(
    world: Simulator, trajectories: Sequence[StateTrajectory], rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Return each actuator's peak torque in the nominal model, and whether the robot can be in contact."""
    samples = [
        (trajectory, rng.permutation(np.flatnonzero(trajectory.is_continuous))[:SAMPLE_ROW_COUNT])
        for trajectory in trajectories
    ]
    states = np.concatenate([trajectory.states[rows] for trajectory, rows in samples])
    physics = world.vary(delay=0).create_env(len(states))
    forces = physics.batch.bind("actuator_force")
    contact_counts = physics.batch.bind("ncon")
    physics.set_state(states)
    physics.batch.bind("ctrl")[:] = np.concatenate(
        [trajectory.commands[trajectory.log_rows[rows]] for trajectory, rows in samples]
    )
    physics.batch.forward()
    peak_torques = np.abs(forces).max(axis=0) * np.linalg.norm(world.model.actuator_gear, axis=1) + 1e-9
    return peak_torques, world.base is not None or bool(contact_counts.any())


def _list_cautions(
    measurement: MeasurementModel,
    trajectories: Sequence[StateTrajectory],
    changes: Sequence[uncertainty.ParameterChange],
) -> Iterator[str]:
    world = measurement.world
    is_used = measurement.is_measured[2 * world.model.nv :]
    if ignored := [name for name, used in zip(measurement.sensor_names, is_used, strict=True) if not used]:
        yield f"ignored, as they do not follow the simulated values in sign or axis: {format_names(ignored)}"
    if partial := sorted(
        {name for trajectory in trajectories for name in trajectory.sensors} - set(measurement.sensor_names)
    ):
        yield f"ignored, as only some of the logs have them: {format_names(partial)}"
    if (
        max(np.ptp(trajectory.states[:, : world.model.nq], axis=0).max() for trajectory in trajectories)
        < MIN_MOTION
    ):
        yield f"no joint moves by more than {MIN_MOTION:g} rad or m, so the log tests little of the model"
    interval = max(trajectory.sample_interval for trajectory in trajectories)
    if interval > 1.5 * world.period:
        yield (
            f"the log's rows are {interval:g} s apart and the control period is {world.period:g} s; "
            "commands sent between rows are missing, which biases the fit"
        )
    if any(change.name.startswith("zero.") for change in changes):
        yield "policies expect true angles, so add each zero.JOINT to its encoder's calibration"


def _compute_traces(
    original: ShootingObjective, extended: ShootingObjective, parameters: np.ndarray
) -> Record:
    """Return the measured, nominal and fitted states (windows, checkpoints + 1, state), and their times."""
    original, extended = (objective.select_windows(slice(TRACE_COUNT)) for objective in (original, extended))
    windows = original.windows
    joints = JointLayout.from_model(original.world.model)
    residuals = np.stack(
        [original.compute_estimate(0 * parameters).residuals, extended.compute_estimate(parameters).residuals]
    )
    nominal, fitted = joints.add_offsets(windows.states, residuals[..., : 2 * joints.nv])
    paths = {"measured": windows.states, "nominal": nominal, "fitted": fitted}
    traces = {
        name: np.concatenate([windows.start_states[:, None], path], axis=1) for name, path in paths.items()
    }
    return traces | {"time": np.append(0, np.median(windows.times, axis=0))}
