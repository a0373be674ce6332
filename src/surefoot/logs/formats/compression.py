"""Bounded decompression of whole files and of the blocks inside a ROS bag."""

import bz2
import gzip
import lzma
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.common.optional_imports import import_optional

BLOCK_BYTES = 1 << 20
SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".zip")
_MAGIC_NUMBERS = {
    b"\x1f\x8b\x08": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
}


def detect_codec(head: bytes) -> str | None:
    """Return the codec whose magic number starts `head`, or None."""
    return next((codec for magic, codec in _MAGIC_NUMBERS.items() if head.startswith(magic)), None)


def remove_suffix(path: Path) -> Path:
    """Return `path` without a compression suffix such as `.gz`."""
    return path.with_suffix("") if path.suffix.lower() in SUFFIXES else path


@contextmanager
def decompress_file(path: Path) -> Iterator[Path]:
    """Yield a temporary decompressed copy of `path`, or `path` itself if it is not compressed."""
    if not path.is_file():
        yield path
        return
    with path.open("rb") as file:
        codec = "zip" if path.suffix.lower() == ".zip" else detect_codec(file.read(8))
        if codec is None:
            yield path
            return
        file.seek(0)
        max_bytes = limits.get_max_decompressed_bytes(path.stat().st_size)
        with TemporaryDirectory() as temporary_directory:
            temporary_path = Path(temporary_directory, remove_suffix(path).name)
            with temporary_path.open("wb") as output:
                output.writelines(read_blocks(str(path), file, codec, max_bytes))
            yield temporary_path


def read_blocks(name: str, file: IO[bytes], codec: str, max_bytes: int) -> Iterator[bytes]:
    """Yield the decompressed content of `file` in blocks, up to `max_bytes`, then raise."""
    byte_count = 0
    with _open_stream(name, file, codec) as stream:
        while block := stream.read1(BLOCK_BYTES):
            byte_count += len(block)
            if byte_count > max_bytes:
                raise make_size_error(name, max_bytes)
            yield block


def make_size_error(name: str, max_bytes: int) -> SurefootError:
    """Return the error for content that decompresses to more than `max_bytes`."""
    return SurefootError(
        f"{name} decompresses to over the limit of {max_bytes:,} bytes; if it is not corrupted, "
        "save it without compression"
    )


def _open_stream(name: str, file: IO[bytes], codec: str) -> Any:
    if codec == "zip":
        archive = zipfile.ZipFile(file)
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        if len(entries) != 1 or entries[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise SurefootError(f"{name} is not a ZIP archive of one deflated file; extract it")
        return archive.open(entries[0])
    if codec == "zstd":
        module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
        return import_optional(module, "ros").open(file)
    if codec == "lz4":
        return import_optional("lz4.frame", "ros").open(file)
    return {"gzip": gzip, "bz2": bz2, "xz": lzma}[codec].open(file)
