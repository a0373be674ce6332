"""The set-up of `mujoco.sysid` that the identification benchmarks share."""

import contextlib

import mujoco
import numpy as np
from mujoco import sysid


def load_spec_with_sensors(mjcf_path):
    """Return the model's spec with a position sensor on every joint, and then a velocity sensor."""
    spec = mujoco.MjSpec.from_file(str(mjcf_path))
    for sensor_type in (mujoco.mjtSensor.mjSENS_JOINTPOS, mujoco.mjtSensor.mjSENS_JOINTVEL):
        for joint in spec.joints:
            spec.add_sensor(
                name=f"{sensor_type.name}{joint.name}",
                type=sensor_type,
                objtype=mujoco.mjtObj.mjOBJ_JOINT,
                objname=joint.name,
            )
    return spec


def fit_factors(spec, times, windows, build_model, max_log_factors, max_iterations):
    """Return the model that the default residual and optimizer fit.

    Args:
        spec: The nominal model, from `load_spec_with_sensors`.
        times: (steps,) seconds from the start of a window.
        windows: Pairs of controls (steps, nu) and measured states (steps, nq + nv).
        build_model: A function from factors on the nominal values to a compiled model.
        max_log_factors: (factors,) the bound on the magnitude of each factor's logarithm.
        max_iterations: The optimizer's iteration limit.
    """
    model = spec.compile()
    sequences = sysid.ModelSequences(
        "robot",
        spec,
        [str(index) for index in range(len(windows))],
        [sysid.create_initial_state(model, *np.split(states[0], 2)) for _, states in windows],
        [sysid.TimeSeries.from_control_names(times, controls, model) for controls, _ in windows],
        [sysid.TimeSeries.from_names(times, states, model) for _, states in windows],
    )
    initial = sysid.ParameterDict()
    initial.add(sysid.Parameter("factors", 0 * max_log_factors, -max_log_factors, max_log_factors))

    def compile_model(parameters):
        return build_model(np.exp(parameters["factors"].value))

    def compute_residual(values, parameters):
        residuals = sysid.model_residual(values, parameters, compile_model, sequences.measured_rollout)[0]
        return [residuals], None, None

    with contextlib.redirect_stdout(None):
        fitted = sysid.optimize(initial, compute_residual, verbose=False, max_iters=max_iterations)[0]
    return compile_model(fitted)
