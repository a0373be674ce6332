"""The storage files of a ROS 1 or ROS 2 bag, opened with bounds on what they decompress to."""

import io
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from surefoot.common import limits
from surefoot.common.errors import SurefootError, format_names
from surefoot.common.optional_imports import import_optional
from surefoot.logs.formats import compression
from surefoot.logs.formats.ros import mcap

# rosbags selects its reader by the file's suffix.
MAGIC_NUMBERS = {".mcap": b"\x89MCAP", ".db3": b"SQLite format 3", ".bag": b"#ROSBAG V2.0"}


def list_storage_files(directory: Path) -> list[Path]:
    """Return the MCAP and SQLite files of a ROS 2 bag in recording order, preferring uncompressed ones."""
    paths: dict[Path, Path] = {}
    for path in sorted(directory.iterdir()):
        if compression.remove_suffix(path).suffix in (".mcap", ".db3") and not path.name.startswith("."):
            paths.setdefault(compression.remove_suffix(path), path)
    return sorted(paths.values(), key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)])


def select_storage_files(path: Path, notes: list[str]) -> list[Path]:
    """Return the files to read for the bag at `path`, and append to `notes` any that are left out.

    Recorders leave fields of metadata.yaml blank, so only the file names in it are used.
    """
    if not path.is_dir():
        return [path]
    limits.check_metadata_size(path / "metadata.yaml")
    metadata = (path / "metadata.yaml").read_text(encoding="utf-8", errors="replace")
    files = list_storage_files(path)
    listed_files = [file for file in files if compression.remove_suffix(file).name in metadata] or files
    if skipped_names := [file.name for file in files if file not in listed_files]:
        notes.append(f"skipped files that metadata.yaml does not list: {format_names(skipped_names)}")
    listed_names = {Path(name).name for name in re.findall(r"(?<!\S)['\"]?(\S+\.(?:mcap|db3))", metadata)}
    missing_names = listed_names - {compression.remove_suffix(file).name for file in files}
    if missing_names and missing_names != listed_names:
        notes.append(f"files that metadata.yaml lists are missing: {format_names(sorted(missing_names))}")
    return listed_files


@contextmanager
def open_storage_file(path: Path, notes: list[str]) -> Iterator[Any]:
    """Yield an open `rosbags` AnyReader for one file, and append to `notes` if it had to be recovered."""
    highlevel = import_optional("rosbags.highlevel", "ros")
    typesys = import_optional("rosbags.typesys", "ros")
    with ExitStack() as stack:
        plain_path = stack.enter_context(compression.decompress_file(path))
        with plain_path.open("rb") as file:
            head = file.read(16)
        suffix = next((suffix for suffix, magic in MAGIC_NUMBERS.items() if head.startswith(magic)), None)
        if suffix is None:
            raise SurefootError(f"{path} is empty, or is not an MCAP, SQLite or ROS 1 bag file; remove it")
        is_truncated = suffix == ".mcap" and not mcap.has_footer(plain_path)
        if is_truncated or plain_path.suffix != suffix:
            copy_path = Path(stack.enter_context(TemporaryDirectory()), path.stem + suffix)
            (mcap.recover_file if is_truncated else shutil.copyfile)(plain_path, copy_path)
            plain_path = copy_path
        if is_truncated:
            notes.append(
                f"{path.name} has no footer (a killed recorder), and was read up to its last complete message"
            )
        chunks = mcap.list_chunks(plain_path) if suffix == ".mcap" else []
        _check_chunks(
            path,
            plain_path,
            [(chunk.data_offset, chunk.stored_size, chunk.codec) for chunk in chunks if chunk.codec],
        )
        if any(chunk.uncompressed_size > limits.MAX_CHUNK_BYTES for chunk in chunks):
            raise SurefootError(
                f"{path} has a chunk over the limit of {limits.MAX_CHUNK_BYTES:,} bytes; use smaller ones"
            )
        try:
            bag = stack.enter_context(
                highlevel.AnyReader(
                    [plain_path], default_typestore=typesys.get_typestore(typesys.Stores.LATEST)
                )
            )
        except highlevel.AnyReaderError as error:
            if suffix == ".bag" and "index" in str(error):
                raise SurefootError(
                    f"{path} has no valid index, as when a recorder is killed; run: rosbag reindex {path}"
                ) from error
            raise
        if suffix == ".bag":
            _check_chunks(
                path,
                plain_path,
                [(chunk.datapos, chunk.datasize, None) for chunk in bag.readers[0].chunks.values()],
            )
        elif suffix == ".mcap":
            indexed_chunks = {
                (chunk.chunk_start_offset, chunk.compression, chunk.compressed_size)
                for chunk in bag.readers[0].storage.chunks
            }
            stored_chunks = {(chunk.record_offset, chunk.codec, chunk.stored_size) for chunk in chunks}
            if not indexed_chunks <= stored_chunks:
                raise SurefootError(f"{path} has an index that does not match its chunks; run: mcap recover")
        yield bag


def read_messages(path: Path, bag: Any, connections: list[Any]) -> Iterator[tuple[str, int, Any]]:
    """Yield the topic, the recorder's time in ns and the decoded message, for `connections` of `bag`."""
    storage: Any = getattr(bag.readers[0], "storage", None)
    # Without an index, `messages` raises for an MCAP file whose topics are interleaved out of order.
    is_unindexed = hasattr(storage, "messages_scan") and not storage.chunks
    messages = storage.messages_scan if is_unindexed else bag.messages
    remaining_bytes = limits.get_max_decompressed_bytes(path.stat().st_size)
    for connection, received_ns, content in messages(connections) if connections else ():
        if bag.is2 and compression.detect_codec(bytes(content[:4])) == "zstd":
            max_bytes = min(remaining_bytes, limits.MAX_CHUNK_BYTES)
            content = b"".join(compression.read_blocks(str(path), io.BytesIO(content), "zstd", max_bytes))
            remaining_bytes -= len(content)
        yield connection.topic, received_ns, bag.deserialize(content, connection.msgtype)


def _check_chunks(path: Path, plain_path: Path, extents: Iterable[tuple[int, int, str | None]]) -> None:
    """Limit the decompressed size of the chunks (offset, size, codec), which rosbags decompresses whole."""
    max_total_bytes = max(limits.SMALL_FILE_BYTES, limits.MAX_COMPRESSION_RATIO * path.stat().st_size)
    total_bytes = 0
    with plain_path.open("rb") as file:
        for offset, size, declared_codec in extents:
            file.seek(offset)
            content = file.read(min(size, limits.MAX_CHUNK_BYTES))
            if codec := declared_codec or compression.detect_codec(content):
                max_bytes = min(max_total_bytes, limits.MAX_CHUNK_BYTES)
                blocks = compression.read_blocks(f"a chunk of {path}", io.BytesIO(content), codec, max_bytes)
                total_bytes += sum(map(len, blocks))
            if total_bytes > max_total_bytes:
                raise compression.make_size_error(str(path), max_total_bytes)
