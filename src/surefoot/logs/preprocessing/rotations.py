"""Angle wrapping, and vectorized operations on quaternions in w, x, y, z order.

SciPy's `Rotation` takes 5 to 15 times as long for the two quaternion functions, and rejects the NaN of an
unmeasured sample or a diverged simulation.
"""

import numpy as np


def may_be_wrapped(angles: np.ndarray) -> bool:
    """Return whether `angles` span at most one revolution plus noise, as a wrapping encoder's do."""
    return bool(np.nanmax(angles) - np.nanmin(angles) < 1.05 * 2 * np.pi)


def round_to_revolutions(angles: np.ndarray) -> np.ndarray:
    """Return the multiples of 2 pi nearest to `angles`."""
    return 2 * np.pi * np.round(angles / (2 * np.pi))


def interpolate_quaternions(start: np.ndarray, end: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return the (rows, 4) slerp from `start` to `end` at `fractions` (rows,), along the shorter arc."""
    cosine = np.sum(start * end, axis=1, keepdims=True)
    fractions = fractions[:, None]
    arc = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    quaternions = (1 - fractions) * np.sinc((1 - fractions) * arc) * start
    quaternions += np.copysign(fractions, cosine) * np.sinc(fractions * arc) * end
    return quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)


def compute_rotation_vectors(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the (..., 3) rotation vectors of conj(start) * end, for (..., 4) quaternions."""
    real = np.sum(start * end, axis=-1, keepdims=True)
    axis = (
        start[..., :1] * end[..., 1:] - end[..., :1] * start[..., 1:] - np.cross(start[..., 1:], end[..., 1:])
    )
    sine = np.linalg.norm(axis, axis=-1, keepdims=True)
    return axis * np.copysign(2 * np.arctan2(sine, np.abs(real)), real) / np.maximum(sine, 1e-300)
