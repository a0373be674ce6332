"""Reader for LeRobot v2 and v3 datasets: Parquet files under `data`, described by `meta/info.json`."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from surefoot.common import limits
from surefoot.common.errors import SurefootError, format_names
from surefoot.logs.column_map import ColumnMap, ColumnSource
from surefoot.logs.formats import parquet
from surefoot.logs.formats.table import convert_table
from surefoot.logs.log import Log

_INFO_PATH = "meta/info.json"
_CHANNEL_SUFFIXES = {"observation.state": ".pos", "observation.velocity": ".vel", "action": ".ctrl"}
_QUANTITY_SUFFIX = re.compile(r"\.(pos|vel|torque|effort|current)$")
_INDEX_FEATURES = ("timestamp", "frame_index", "episode_index", "index", "task_index")


def can_read(path: Path, head: bytes) -> bool:
    """Return whether `path` is a directory with LeRobot's metadata file."""
    return (path / _INFO_PATH).is_file()


def read_log(path: Path, column_map: ColumnMap) -> Log:
    """Return the numeric vector features of a dataset, with channels named after the motors."""
    import polars as pl

    limits.check_metadata_size(path / _INFO_PATH)
    info = json.loads((path / _INFO_PATH).read_bytes())
    files = sorted(path.glob("data/**/*.parquet"))
    if not files:
        raise SurefootError(f"{path} has no Parquet files under data; finish its download")
    features = {key: feature for key, feature in info["features"].items() if key not in _INDEX_FEATURES}
    stored_keys = parquet.list_columns(files[0])
    vector_keys = [key for key, feature in features.items() if key in stored_keys and _is_vector(feature)]
    table = parquet.load_table(path, files, ["episode_index", "frame_index", *vector_keys])
    table = table.sort("episode_index", "frame_index")
    table = table.select("episode_index", *vector_keys, __time=pl.col("frame_index") / info["fps"])
    log = convert_table(str(path), "lerobot", table, ColumnMap(time=ColumnSource(column="__time", unit="s")))

    renames: dict[str, str] = {}
    for key in vector_keys:
        element_names = _flatten_names(features[key].get("names"))
        if [len(element_names)] != features[key]["shape"]:  # such as ["state"], which names the axis
            continue
        for index, element_name in enumerate(element_names):
            column = key if key in log.channels else f"{key}[{index}]"  # length 1 is stored as a scalar
            channel_name = _get_channel_name(key, element_name)
            renames[column] = f"{key}.{element_name}" if channel_name in renames.values() else channel_name
    notes = [*log.notes, "LeRobot stores no units, and its times are frame_index / fps, not measurements"]
    if dropped_keys := [key for key in features if key not in vector_keys]:
        notes.append(
            f"dropped features that are not numeric vectors in the files: {format_names(dropped_keys)}"
        )
    if (episode_count := int(log.terminals.sum())) < info.get("total_episodes", 0):
        notes.append(
            f"only {episode_count:,} of its {info['total_episodes']:,} episodes are in the directory"
        )
    channels = {renames.get(name, name): values for name, values in log.channels.items()}
    return replace(log, channels=channels, notes=tuple(notes))


def _is_vector(feature: dict[str, Any]) -> bool:
    return feature["dtype"].startswith(("float", "int", "uint", "bool")) and len(feature["shape"]) == 1


def _flatten_names(names: Any) -> list[str]:
    """Return a feature's element names from a list, a nested list, {"motors": [...]} or {name: index}."""
    if isinstance(names, str):
        return [names]
    if isinstance(names, dict) and all(isinstance(index, int) for index in names.values()):
        return sorted(names, key=names.__getitem__)
    groups = names.values() if isinstance(names, dict) else names or ()
    return [name for group in groups for name in _flatten_names(group)]


def _get_channel_name(feature_key: str, element_name: str) -> str:
    if feature_key not in _CHANNEL_SUFFIXES:
        return f"{feature_key}.{element_name}"
    if feature_key == "observation.state" and _QUANTITY_SUFFIX.search(element_name):
        return element_name
    return _QUANTITY_SUFFIX.sub("", element_name) + _CHANNEL_SUFFIXES[feature_key]
