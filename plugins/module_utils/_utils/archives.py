"""Reads archives without running anything in them, and detects their format from their content, not their name.

The formats are tar and zip with any common compression, deb and RPM packages, and self-extracting scripts such as
CUDA's runfile.
"""

from __future__ import annotations

import bz2
import ctypes
import gzip
import io
import lzma
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any, Optional

from .errors import HostError

ARCHIVE_ERRORS = (
    EOFError,
    ValueError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)

_CHUNK_SIZE = 2**20
_PAYLOAD_START_PATTERN = re.compile(rb"\n(?=\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|[^\n]{257}ustar[ \0])")


@dataclass(frozen=True)
class ArchiveEntry:
    """A regular file, a symlink, or a hard link to an earlier entry. `data` is valid until the next entry is read."""

    name: str
    data: Optional[IO[bytes]] = None
    is_executable: bool = False
    symlink_target: str = ""
    hardlink_target: str = ""


def iter_archive_entries(path: Path) -> Iterator[ArchiveEntry]:
    """Yield the entries of the archive at `path`. Raise one of ARCHIVE_ERRORS if it is corrupt or not an archive."""
    with path.open("rb") as file:
        yield from _iter_zip_entries(file) if file.peek(4).startswith(b"PK\3\4") else iter_stream_entries(file)


def iter_stream_entries(stream: IO[bytes]) -> Iterator[ArchiveEntry]:
    """Yield the entries of the tar or cpio archive in `stream`, after removing compression and package wrappers."""
    head = stream.read(_CHUNK_SIZE)
    if head.startswith(b"#!") and (payload := _PAYLOAD_START_PATTERN.search(head)):
        head = head[payload.end() :] + stream.read(_CHUNK_SIZE)
    full_stream = _open_chunk_stream(chain([head], _iter_chunks(stream)))
    for magic, decode in _DECODERS_BY_MAGIC.items():
        if head.startswith(magic):
            yield from iter_stream_entries(decode(full_stream))
            return
    if head.startswith(b"070701"):
        yield from _iter_cpio_entries(full_stream)
    elif head[257:262] == b"ustar" or head.startswith(bytes(1024)):  # an empty tar archive is all zeros
        yield from _iter_tar_entries(full_stream)
    elif re.match(rb"(?i)\s*<(!doctype|html|\?xml)", head):
        raise ValueError("expected an archive, got a web page (possibly a login page)")
    else:
        raise ValueError("no archive format matches its content (expected tar, zip, cpio, deb, RPM or a runfile)")
    for _ in _iter_chunks(full_stream):  # the decompressor verifies its checksum at the end of the stream
        pass


def _iter_tar_entries(stream: IO[bytes]) -> Iterator[ArchiveEntry]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as archive:
        for entry in archive:
            if entry.isfile():
                yield ArchiveEntry(entry.name, archive.extractfile(entry), bool(entry.mode & stat.S_IXUSR))
            elif entry.issym():
                yield ArchiveEntry(entry.name, symlink_target=entry.linkname)
            elif entry.islnk():
                yield ArchiveEntry(entry.name, hardlink_target=entry.linkname)


def _iter_zip_entries(file: IO[bytes]) -> Iterator[ArchiveEntry]:
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            mode = entry.external_attr >> 16
            if stat.S_ISLNK(mode):
                yield ArchiveEntry(entry.filename, symlink_target=archive.read(entry).decode())
            elif not entry.is_dir():
                yield ArchiveEntry(entry.filename, archive.open(entry), bool(mode & stat.S_IXUSR))


def _iter_cpio_entries(stream: IO[bytes]) -> Iterator[ArchiveEntry]:
    """Yield the entries of the "newc" cpio archive in `stream`. Of several hard links, only the last has the data."""
    links_by_inode: dict[int, list[str]] = defaultdict(list)
    while True:
        header = _read_exactly(stream, 110)
        fields = (int(header[offset : offset + 8], 16) for offset in range(6, 110, 8))
        inode, mode, _, _, link_count, _, size, *_, name_size, _ = fields
        name = _read_exactly(stream, name_size + -(110 + name_size) % 4).rstrip(b"\0").decode()
        if name == "TRAILER!!!":
            return
        data = _open_chunk_stream(_iter_bounded_chunks(stream, size))
        if stat.S_ISLNK(mode):
            yield ArchiveEntry(name, symlink_target=data.read().decode())
        elif stat.S_ISREG(mode) and link_count > 1 and not size:
            links_by_inode[inode].append(name)
        elif stat.S_ISREG(mode):
            yield ArchiveEntry(name, data, bool(mode & stat.S_IXUSR))
            yield from (ArchiveEntry(link, hardlink_target=name) for link in links_by_inode.pop(inode, ()))
        for _ in _iter_chunks(data):
            pass
        _read_exactly(stream, -size % 4)


def _open_deb_payload(stream: IO[bytes]) -> IO[bytes]:
    _read_exactly(stream, 8)
    while True:
        header = _read_exactly(stream, 60)
        size = int(header[48:58])
        if header.startswith(b"data.tar"):
            return _open_chunk_stream(_iter_bounded_chunks(stream, size))
        _read_exactly(stream, size + size % 2)


def _open_rpm_payload(stream: IO[bytes]) -> IO[bytes]:
    _read_exactly(stream, 96)
    for alignment in (8, 1):  # the signature section, then the header section
        entry_count, data_size = struct.unpack(">8xII", _read_exactly(stream, 16))
        _read_exactly(stream, 16 * entry_count + data_size + -data_size % alignment)
    return stream


class _ZstdBuffer(ctypes.Structure):
    """The layout of libzstd's ZSTD_inBuffer and ZSTD_outBuffer."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


def _decompress_zstd(stream: IO[bytes]) -> Iterator[bytes]:
    """Decompress `stream` with libzstd, which apt, rpm and systemd depend on. Python has zstd only from 3.14."""
    try:
        zstd = ctypes.CDLL("libzstd.so.1")
    except OSError as error:
        raise HostError("Cannot load libzstd.so.1. Install libzstd, or compress the archive with xz.") from error
    zstd.ZSTD_createDStream.restype, zstd.ZSTD_decompressStream.restype = ctypes.c_void_p, ctypes.c_ssize_t
    decoder, output_buffer = ctypes.c_void_p(zstd.ZSTD_createDStream()), ctypes.create_string_buffer(_CHUNK_SIZE)
    remaining_hint = 1  # ZSTD_decompressStream returns 0 at the end of a frame
    try:
        for chunk in _iter_chunks(stream):
            source, is_output_full = _ZstdBuffer(chunk, len(chunk)), False
            while source.position < source.size or (is_output_full and remaining_hint):
                target = _ZstdBuffer(ctypes.cast(output_buffer, ctypes.c_char_p), _CHUNK_SIZE)
                remaining_hint = zstd.ZSTD_decompressStream(decoder, ctypes.byref(target), ctypes.byref(source))
                if remaining_hint < 0:
                    raise ValueError("the zstd stream is corrupt")
                is_output_full = target.position == _CHUNK_SIZE
                yield ctypes.string_at(output_buffer, target.position)
    finally:
        zstd.ZSTD_freeDStream(decoder)
    if remaining_hint:
        raise EOFError("the zstd stream is truncated")


def _decompress_bzip2(stream: IO[bytes]) -> Iterator[bytes]:
    try:
        yield from _iter_chunks(bz2.open(stream))  # noqa: SIM115 - owns no resource other than `stream`
    except OSError as error:  # bz2 raises OSError for corrupt data
        raise ValueError(str(error)) from error


_DECODERS_BY_MAGIC: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": lambda stream: _open_chunk_stream(_decompress_bzip2(stream)),
    b"\xfd7zXZ": lzma.open,
    b"\x5d\0\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: _open_chunk_stream(_decompress_zstd(stream)),
    b"!<arch>\n": _open_deb_payload,
    b"\xed\xab\xee\xdb": _open_rpm_payload,
}


class _ChunkReader(io.RawIOBase):
    """A readable raw stream over an iterator of byte strings."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._unread_bytes = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._unread_bytes = self._unread_bytes or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._unread_bytes))
        buffer[:size], self._unread_bytes = self._unread_bytes[:size], self._unread_bytes[size:]
        return size


def _open_chunk_stream(chunks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_ChunkReader(chunks))


def _iter_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK_SIZE), b"")


def _iter_bounded_chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    for offset in range(0, size, _CHUNK_SIZE):
        yield _read_exactly(stream, min(_CHUNK_SIZE, size - offset))


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError(f"the archive is truncated: expected {size} more bytes, got {len(data)}")
    return data
