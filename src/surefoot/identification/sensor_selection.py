"""Which of a log's torques and accelerometer channels can be compared with the simulation."""

from dataclasses import replace

import numpy as np

from surefoot.identification.measurement_model import MeasurementModel
from surefoot.identification.objective import ShootingEstimate, ShootingObjective

MIN_SIMILARITY = 0.7  # cosine similarity of a logged channel and the simulated one
MIN_SIMILAR_FRACTION = 0.6  # of the channels of one kind


def select_sensors(
    objective: ShootingObjective, measurement: MeasurementModel, estimate: ShootingEstimate
) -> MeasurementModel:
    """Return `measurement` with the sensors that follow the replay of `estimate`, at the lag that fits best.

    Many servos report an unsigned current as their torque, and loggers differ in when they read a sensor.
    """
    sensor_count = len(measurement.sensor_names)
    if not sensor_count:
        return measurement
    logged = objective.windows.sensors.reshape(-1, sensor_count)
    errors = np.empty((2, *logged.shape))
    for lag in range(2):
        replayer = objective.replayer.copy(measurement=replace(measurement, sensor_lag=lag))
        residuals = (
            objective.with_replayer(replayer)
            .compute_estimate(estimate.parameters, estimate.start_offsets)
            .residuals
        )
        errors[lag] = residuals[..., -sensor_count:].reshape(logged.shape)
    lag = int(np.log(np.median(np.abs(errors), axis=1) + 1e-12).sum(axis=1).argmin())
    simulated = logged + errors[lag]
    norms = np.linalg.norm(simulated, axis=0) * np.linalg.norm(logged, axis=0)
    is_similar = np.vecdot(simulated.T, logged.T) > MIN_SIMILARITY * norms
    groups = measurement.channel_groups[-sensor_count:]
    is_usable = np.array([is_similar[groups == group].mean() > MIN_SIMILAR_FRACTION for group in groups])
    is_measured = measurement.is_measured.copy()
    is_measured[-sensor_count:] = (
        is_usable & (np.vecdot(simulated.T, logged.T) > 0) & (np.ptp(logged, axis=0) > 0)
    )
    return replace(measurement, sensor_lag=lag, is_measured=is_measured)
