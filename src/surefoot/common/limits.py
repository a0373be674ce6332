"""Size limits that are checked before a file is read, so that a decompression bomb cannot exhaust memory."""

import math
from collections.abc import Sequence
from pathlib import Path

from surefoot.common.errors import SurefootError

MAX_FILE_BYTES = 16_000_000_000
MAX_METADATA_BYTES = 10_000_000
MAX_VALUES = 1_000_000_000
MAX_CHANNELS = 10_000
MAX_VALUES_PER_BYTE = 100  # measurements compress to about one byte each; constant data compresses further
SMALL_FILE_VALUES = 20_000_000  # up to this count, MAX_VALUES_PER_BYTE does not apply
MAX_COMPRESSION_RATIO = 200  # for a compressed file that decompresses to more than SMALL_FILE_BYTES
SMALL_FILE_BYTES = 200_000_000
MAX_CHUNK_BYTES = 1_000_000_000  # a ROS bag is streamed, but each of its chunks is decompressed whole


def check_file_size(name: object, byte_count: int) -> None:
    """Raise `SurefootError` if `byte_count` exceeds `MAX_FILE_BYTES`. `name` labels the message."""
    if byte_count > MAX_FILE_BYTES:
        raise SurefootError(
            f"{name} is {byte_count / 1e9:.0f} GB, over the limit of {MAX_FILE_BYTES / 1e9:.0f} GB; split it"
        )


def check_metadata_size(path: Path) -> None:
    """Raise `SurefootError` if the metadata file at `path` exceeds `MAX_METADATA_BYTES`."""
    if (byte_count := path.stat().st_size) > MAX_METADATA_BYTES:
        raise SurefootError(
            f"{path} is {byte_count / 1e6:.1f} MB, over the limit of {MAX_METADATA_BYTES / 1e6:.0f} MB "
            "for metadata"
        )


def check_table_size(name: object, row_count: int, channel_count: int) -> None:
    """Raise `SurefootError` if a table exceeds `MAX_CHANNELS` or `MAX_VALUES`."""
    if channel_count > MAX_CHANNELS or row_count * channel_count > MAX_VALUES:
        raise SurefootError(
            f"{name} has {row_count:,} rows of {channel_count:,} channels, over the limit of "
            f"{MAX_CHANNELS:,} channels or {MAX_VALUES:,} values; split it, or remove the unused channels"
        )


def check_declared_values(name: object, value_count: int, files: Sequence[Path]) -> None:
    """Raise `SurefootError` if the `value_count` that the headers of `files` declare is too large.

    The count is limited both absolutely and relative to the size of `files` on disk.
    """
    stored_bytes = sum(file.stat().st_size for file in files)
    check_file_size(name, stored_bytes)
    if value_count > MAX_VALUES:
        raise SurefootError(f"{name} has {value_count:,} values, over the limit of {MAX_VALUES:,}; split it")
    if value_count > max(SMALL_FILE_VALUES, MAX_VALUES_PER_BYTE * stored_bytes):
        raise SurefootError(
            f"{name} expands to {value_count:,} values from {stored_bytes:,} bytes, over the limit of "
            f"{MAX_VALUES_PER_BYTE} per byte; if it is not corrupted, remove its blank or constant data"
        )


def get_max_decompressed_bytes(stored_bytes: int) -> int:
    """Return the number of bytes that a compressed file of `stored_bytes` may decompress to."""
    return min(MAX_FILE_BYTES, max(SMALL_FILE_BYTES, MAX_COMPRESSION_RATIO * stored_bytes))


def count_array_values(shape: Sequence[int], itemsize: int) -> int:
    """Return an array's size in 8-byte values. A smaller item, or a dimension of 0, counts as 1."""
    return math.prod(max(1, size) for size in shape) * max(1, itemsize // 8)
