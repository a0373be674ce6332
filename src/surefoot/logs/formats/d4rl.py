"""Conversion of D4RL's flat transition arrays, which d3rlpy 1 also uses."""

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.common.storage import Arrays
from surefoot.logs.formats.standard_arrays import STATE_KEYS


def convert_transitions(name: str, arrays: Arrays, truncation_key: str = "timeouts") -> Arrays:
    """Return D4RL `arrays` in the layout of `Episodes.save`, which has one row for each state.

    In the input, `terminals` marks only terminations, and `arrays[truncation_key]` the other episode ends.
    """
    if "terminals" not in arrays:
        raise SurefootError(f"{name} has no array named terminals, so its episode boundaries are unknown")
    arrays = dict(arrays)
    absorbing = arrays["terminals"].astype(bool).ravel()
    terminals = absorbing | np.asarray(arrays.pop(truncation_key, False), dtype=bool).ravel()
    terminals[-1:] = True
    next_observations = arrays.pop("next_observations", None)
    arrays |= {"terminals": terminals, "absorbing": absorbing}
    if next_observations is None:
        return arrays
    is_mismatch = next_observations[:-1] != arrays["observations"][1:]
    terminals[:-1] |= is_mismatch.reshape(len(terminals) - 1, -1).any(axis=1)
    if arrays.keys() & STATE_KEYS:  # the state after an episode's last action was not saved
        return arrays
    insert_indices = np.flatnonzero(terminals) + 1
    final_rows = {
        "observations": next_observations[terminals],
        "terminals": True,
        "absorbing": absorbing[terminals],
    }
    arrays |= {"terminals": np.zeros_like(terminals), "absorbing": np.zeros_like(terminals)}
    return {
        key: np.insert(array, insert_indices, final_rows.get(key, 0), axis=0) if array.ndim else array
        for key, array in arrays.items()
    }
