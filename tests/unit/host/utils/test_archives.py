"""Archives are detected by their content, and corrupt ones raise one of ARCHIVE_ERRORS."""

import bz2
import gzip
import io
import lzma
import stat
import struct
import tarfile
import zipfile
from compression import zstd
from functools import partial

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._utils import archives

CONTENT = bytes(range(256)) * 9000  # more than two chunks
# The name, data, executable bit, symlink target and hard link target of each entry.
TOOL = ("bin/tool", CONTENT, True, "", "")
SYMLINK = ("bin/alias", None, False, "tool", "")
HARD_LINK = ("bin/copy", None, False, "", "bin/tool")
COMPRESSORS = {
    "none": bytes,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
    "lzma": partial(lzma.compress, format=lzma.FORMAT_ALONE, preset=0),
    "zstd": zstd.compress,
}


def build_tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, entry_type, target in [
            ("bin", tarfile.DIRTYPE, ""),
            ("bin/tool", tarfile.REGTYPE, ""),
            ("bin/copy", tarfile.LNKTYPE, "bin/tool"),
            ("bin/alias", tarfile.SYMTYPE, "tool"),
        ]:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.mode = entry_type, target, 0o755
            info.size = len(CONTENT) if info.isfile() else 0
            archive.addfile(info, io.BytesIO(CONTENT))
    return buffer.getvalue()


def build_cpio_entry(name, mode=0, data=b"", inode=0, link_count=1):
    """Return an entry in the "newc" format of cpio(5)."""
    fields = (inode, mode, 0, 0, link_count, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
    header = f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode()
    return b"".join(part + bytes(-len(part) % 4) for part in (header, data))


def build_rpm():
    entries = [
        build_cpio_entry("bin", stat.S_IFDIR | 0o755, inode=1),
        build_cpio_entry("bin/copy", stat.S_IFREG | 0o755, inode=2, link_count=2),
        build_cpio_entry("bin/tool", stat.S_IFREG | 0o755, CONTENT, inode=2, link_count=2),
        build_cpio_entry("bin/alias", stat.S_IFLNK | 0o777, b"tool", inode=3),
        build_cpio_entry("TRAILER!!!"),
    ]
    section = b"\x8e\xad\xe8\x01" + struct.pack(">4xII", 1, 5) + bytes(16 + 5)
    return b"\xed\xab\xee\xdb".ljust(96, b"\0") + section + bytes(3) + section + gzip.compress(b"".join(entries))


def build_deb():
    members = {"debian-binary": b"2.0\n", "control.tar.gz": b"odd", "data.tar.gz": gzip.compress(build_tar())}
    return b"!<arch>\n" + b"".join(
        f"{name:<16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)
        for name, data in members.items()
    )


def build_runfile():
    return b"#!/bin/sh\nexit 0\n" + gzip.compress(build_tar())


@pytest.fixture
def read_entries(tmp_path):
    def read_entries(data):
        (path := tmp_path / "download").write_bytes(data)
        return [
            (
                entry.name,
                entry.data and entry.data.read(),
                entry.is_executable,
                entry.symlink_target,
                entry.hardlink_target,
            )
            for entry in archives.iter_archive_entries(path)
        ]

    return read_entries


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_iter_archive_entries_reads_compressed_tar(read_entries, compression):
    assert read_entries(COMPRESSORS[compression](build_tar())) == [TOOL, HARD_LINK, SYMLINK]


@pytest.mark.parametrize("build_package", [build_deb, build_rpm, build_runfile])
def test_iter_archive_entries_reads_package_payload(read_entries, build_package):
    assert read_entries(build_package()) == [TOOL, HARD_LINK, SYMLINK]


def test_iter_archive_entries_reads_zip(read_entries):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.mkdir("bin")
        for name, mode, data in [("bin/tool", stat.S_IFREG | 0o755, CONTENT), ("bin/alias", stat.S_IFLNK, b"tool")]:
            (info := zipfile.ZipInfo(name)).external_attr = mode << 16
            archive.writestr(info, data)
    assert read_entries(buffer.getvalue()) == [TOOL, SYMLINK]


@pytest.mark.parametrize("compression", ["gzip", "bzip2", "xz", "zstd"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda data: data[:-3], lambda data: data[:12] + bytes(40) + data[52:]],
    ids=["truncated", "overwritten"],
)
def test_iter_archive_entries_rejects_corrupt_stream(read_entries, compression, corrupt):
    compress = COMPRESSORS[compression]
    if compression == "zstd":
        compress = partial(compress, options={zstd.CompressionParameter.checksum_flag: 1})
    with pytest.raises(archives.ARCHIVE_ERRORS):
        read_entries(corrupt(compress(build_tar())))


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"\n<!DOCTYPE html><title>Sign in</title>", "got a web page"),
        (b"plain text", "no archive format matches"),
        (b"!<arch>\ndebian", "truncated: expected 60 more bytes, got 6"),
    ],
)
def test_iter_archive_entries_explains_invalid_file(read_entries, data, expected_message):
    with pytest.raises(archives.ARCHIVE_ERRORS, match=expected_message):
        read_entries(data)
