"""The record structure of an MCAP file: size checks, and recovery of a file that has no footer."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.logs.formats import compression

MAGIC = b"\x89MCAP0\r\n"
_FOOTER_OPCODE = 0x02
_CHUNK_OPCODE = 0x06
_DATA_END_OPCODE = 0x0F
_RECORD_HEADER = struct.Struct("<BQ")  # opcode, content length
_CHUNK_HEADER = struct.Struct("<QQQII")  # start time, end time, uncompressed size, CRC, codec name length


class Chunk(NamedTuple):
    """A block of records, which may be compressed."""

    record_offset: int
    codec: str  # empty if it is not compressed
    stored_size: int
    uncompressed_size: int
    data_offset: int


def has_footer(path: Path) -> bool:
    """Return whether the recorder closed the file."""
    with path.open("rb") as file:
        file.seek(max(len(MAGIC), path.stat().st_size - len(MAGIC)))
        return file.read() == MAGIC


def list_chunks(path: Path) -> list[Chunk]:
    """Return the chunks of a complete file."""
    with path.open("rb") as file:
        file.seek(len(MAGIC))
        records = _walk_records(file, path.stat().st_size)
        return [_read_chunk_header(file, offset) for opcode, offset, _ in records if opcode == _CHUNK_OPCODE]


def recover_file(path: Path, output_path: Path) -> None:
    """Write the complete records of `path` to `output_path`, with a footer that declares no index."""
    with path.open("rb") as file, output_path.open("wb") as output:
        file.seek(len(MAGIC))
        data_end = max((end for _, _, end in _walk_records(file, path.stat().st_size)), default=len(MAGIC))
        file.seek(0)
        while block := file.read(min(compression.BLOCK_BYTES, data_end - file.tell())):
            output.write(block)
        if file.read(1) == bytes([_CHUNK_OPCODE]):
            output.write(_recover_chunk(str(path), file, data_end))
        output.write(_RECORD_HEADER.pack(_DATA_END_OPCODE, 4) + bytes(4))
        output.write(_RECORD_HEADER.pack(_FOOTER_OPCODE, 20) + bytes(20) + MAGIC)


def _recover_chunk(name: str, file: IO[bytes], record_offset: int) -> bytes:
    """Return the complete records in the truncated chunk at the end of `file`."""
    content = io.BytesIO()
    with suppress(EOFError, struct.error):
        chunk = _read_chunk_header(file, record_offset)
        max_bytes = min(limits.MAX_CHUNK_BYTES, limits.get_max_decompressed_bytes(file.seek(0, os.SEEK_END)))
        file.seek(chunk.data_offset)
        if chunk.codec:
            for block in compression.read_blocks(name, file, chunk.codec, max_bytes):
                content.write(block)
        else:
            content.write(file.read(max_bytes))
    size = content.tell()
    content.seek(0)
    return content.getvalue()[: max((end for _, _, end in _walk_records(content, size)), default=0)]


def _walk_records(file: IO[bytes], size: int) -> Iterator[tuple[int, int, int]]:
    """Yield the opcode, offset and end offset of each complete data record from the current position."""
    offset = file.tell()
    while offset + _RECORD_HEADER.size <= size:
        file.seek(offset)
        opcode, length = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size))
        end = offset + _RECORD_HEADER.size + length
        if end > size or opcode in (0, _FOOTER_OPCODE, _DATA_END_OPCODE):
            return
        yield opcode, offset, end
        offset = end


def _read_chunk_header(file: IO[bytes], record_offset: int) -> Chunk:
    file.seek(record_offset + _RECORD_HEADER.size)
    _, _, uncompressed_size, _, name_length = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
    codec = file.read(min(name_length, 16)).decode()
    (stored_size,) = struct.unpack("<Q", file.read(8))
    if codec not in ("", "zstd", "lz4"):
        raise SurefootError(
            f"{file.name} has a chunk with the unknown compression {codec!r}; use zstd or lz4"
        )
    return Chunk(record_offset, codec, stored_size, uncompressed_size, file.tell())
