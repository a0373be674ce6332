"""A cell of a grid that names a `protocol` function, and the argument that the function receives."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from surefoot.benchmark.cache_keys import check_model_hash, hash_json
from surefoot.benchmark.cell_evaluation import make_cell_record
from surefoot.benchmark.code_version import check_worker_code
from surefoot.benchmark.config import MethodConfig, OptionValue, Shift
from surefoot.common import plugins
from surefoot.common.errors import SurefootError
from surefoot.common.storage import Record

MODEL_ROLES = ("model", "partner")  # the keys of a shift that name saved models, and so are not options


@dataclass(frozen=True)
class Trial:
    """The first argument of a protocol, which is called as `function(trial, **options)`.

    The function returns the rewards (steps, episodes, ...) and a dictionary of evidence.

    Attributes:
        model: A bundled name or a directory, for `load` or `load_policy`.
        partner: A second model, if the shift names one.
        data: The directory that the model's `collect` function wrote to.
        task: A task name or a reward expression.
        seed: The cell's seed.
        episodes: The number of episodes to run.
    """

    model: str
    partner: str | None
    data: Path | None
    task: str
    seed: int
    episodes: int


@dataclass(frozen=True, kw_only=True)
class ProtocolJob:
    """The picklable inputs of one protocol cell."""

    protocol: str  # `module:function`
    grid_directory: Path  # holds the grid's modules
    hashes: Record  # of the "protocol" code, of each of MODEL_ROLES, and of the training "data"
    trial: Trial
    options: dict[str, OptionValue]

    @property
    def cache_key(self) -> str:
        """A hash of what determines the result. Paths and labels are left out."""
        return hash_json(
            {
                "protocol": self.protocol,
                "digests": self.hashes,
                "options": self.options,
                "task": self.trial.task,
                "seed": self.trial.seed,
                "episodes": self.trial.episodes,
            }
        )

    def run(self) -> Record:
        """Run the cell, and return its record."""
        plugins.add_search_directory(self.grid_directory)
        check_worker_code(self.hashes["protocol"])
        check_model_hash(self.trial.model, self.hashes["model"])
        if self.trial.partner:
            check_model_hash(self.trial.partner, self.hashes["partner"])
        rewards, evidence = plugins.resolve_plugin(self.protocol)(self.trial, **self.options)
        rewards = np.asarray(rewards, dtype=float)
        if rewards.shape[1:2] != (self.trial.episodes,) or not np.isfinite(rewards).all():
            raise SurefootError(
                f"{self.protocol} returned rewards of shape {rewards.shape}; "
                f"they must be finite, and of shape (steps, {self.trial.episodes}, ...)"
            )
        return make_cell_record(rewards, evidence)


def merge_protocol_options(shift: Shift, method: MethodConfig) -> dict[str, OptionValue]:
    """Return the protocol's keyword arguments. The method's options override the shift's."""
    return {name: value for name, value in shift.items() if name not in MODEL_ROLES} | method.options


def check_protocol_signature(protocol: str, options: Mapping[str, OptionValue]) -> None:
    """Raise SurefootError unless `protocol` names a function that accepts a trial and `options`."""
    if not plugins.is_plugin_name(protocol):
        raise SurefootError(f"protocol = {protocol!r} must name a function, as module:function")
    try:
        inspect.signature(plugins.resolve_plugin(protocol)).bind(None, **options)
    except TypeError as error:
        raise SurefootError(f"the protocol {protocol} does not accept these options: {error}") from error
