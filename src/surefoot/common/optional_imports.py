"""Imports of optional dependencies, with an error that gives the install command."""

import importlib
from types import ModuleType

from surefoot.common.errors import SurefootError

# Surefoot is not on PyPI, so `pip install surefoot[EXTRA]` works only in a checkout.
_REQUIREMENTS = {
    "hdf5": "h5py",
    "minari": '"minari[hdf5,arrow]"',
    "ros": "rosbags",
    "dask": "distributed",
    "menagerie": "mujoco-menagerie",
}


def import_optional(module: str, extra: str) -> ModuleType:
    """Import and return `module`, which the package extra `extra` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise make_missing_library_error(module.partition(".")[0], extra) from error


def make_missing_library_error(library: str, extra: str) -> SurefootError:
    """Return the error for a `library` of the package extra `extra` that is not installed."""
    return SurefootError(f"this needs {library}; run: pip install {_REQUIREMENTS.get(extra, library)}")
