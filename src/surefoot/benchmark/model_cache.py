"""The cache paths of the models that a grid trains and of their datasets, from hashes of their settings."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from surefoot import api
from surefoot.benchmark.cache_keys import hash_json, hash_world
from surefoot.benchmark.code_version import compute_code_fingerprint
from surefoot.benchmark.config import GridConfig, ModelTrainingConfig
from surefoot.benchmark.coordinates import ModelReference, iterate_coordinates
from surefoot.benchmark.name_resolution import resolve_world_name
from surefoot.common import plugins, storage
from surefoot.worlds.base import World


@dataclass(frozen=True)
class TrainingSpec:
    """A `[train.NAME]` table with one seed.

    The cached properties are pickled with it, so a worker receives the client's values.
    """

    config: ModelTrainingConfig
    seed: int
    grid_directory: Path

    @property
    def world_name(self) -> str:
        return resolve_world_name(self.config.world, self.grid_directory)

    @cached_property
    def data_code_fingerprint(self) -> storage.Record:
        """The fingerprint of the data collection code. A `collect` function may call all of Surefoot."""
        return compute_code_fingerprint(
            (self.world_name, self.config.collect), includes_adaptation=bool(self.config.collect)
        )

    @cached_property
    def training_code_fingerprint(self) -> storage.Record:
        """The fingerprint of the pretraining code."""
        return compute_code_fingerprint((self.world_name, self.config.method), includes_adaptation=False)

    @cached_property
    def _world_hash(self) -> str:
        return hash_world(self.make_world())

    def make_world(self) -> World:
        plugins.add_search_directory(self.grid_directory)
        return api.make_world(self.world_name)

    def get_model_directory(self, output_directory: Path) -> Path:
        settings = self.config.model_dump(exclude={"world"}) | {
            "seed": self.seed,
            "settings": self.config.settings.get_given_values(),
        }
        data_directory = self.get_data_directory(output_directory)
        data_key = data_directory and data_directory.name
        key = hash_json([settings, self.training_code_fingerprint, self._world_hash, data_key])
        return output_directory / "models" / key

    def get_data_directory(self, output_directory: Path) -> Path | None:
        """Return the directory of a `collect` function, or None for online training.

        The dataset is the file of the same name with the suffix .npz.
        """
        config = self.config
        if not (config.rnd or config.collect):
            return None
        key = hash_json([config.rnd, config.collect, self.seed, self.data_code_fingerprint, self._world_hash])
        return output_directory / "data" / key


def build_training_specs(grid: GridConfig, grid_directory: Path) -> dict[ModelReference, TrainingSpec | None]:
    """Return every model that the grid uses, with its spec, or with None if the grid does not train it."""
    specs: dict[ModelReference, TrainingSpec | None] = dict.fromkeys(
        reference for _, models in iterate_coordinates(grid) for reference in models.values()
    )
    for reference in specs:
        if reference.training_seed is not None:
            config = grid.train[reference.name]
            specs[reference] = TrainingSpec(config, reference.training_seed, grid_directory)
    return specs
