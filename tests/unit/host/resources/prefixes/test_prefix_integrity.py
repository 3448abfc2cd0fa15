"""The prefixes resource keeps unmanaged directories, verifies its installer, and never mixes up bytecode."""

import os
import subprocess
import sys

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.prefixes import bytecode
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.prefixes.micromamba import CondaPackage
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.prefixes.resource import (
    PrefixSpec,
    plan_prefix_changes,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError


@pytest.fixture
def host(tmp_path):
    umask = os.umask(0o022)
    yield HostContext(HostSettings(str(tmp_path / "prefix")))
    os.umask(umask)


def apply_prefix(host, spec):
    changes = list(plan_prefix_changes(host, (spec,)))
    with host.lock_prefix():
        for change in changes:
            change.apply()


def test_prefixes_resource_does_not_build_in_unmanaged_directory(host, tmp_path):
    with pytest.raises(HostError, match="did not make it"):
        apply_prefix(host, PrefixSpec("env", str(tmp_path), CondaPackage("file:///none", "0"), ()))


def test_prefixes_resource_rejects_installer_with_wrong_hash(host, tmp_path):
    (tmp_path / "micromamba.tar.bz2").write_text("other bytes")
    package = CondaPackage((tmp_path / "micromamba.tar.bz2").as_uri(), "0" * 64)
    with pytest.raises(
        HostError, match=r"SHA-256 mismatch for .*micromamba.tar.bz2: expected 0{64} from the lock file"
    ):
        apply_prefix(host, PrefixSpec("env", str(tmp_path / "env"), package, (package,)))


def test_ensure_bytecode_distinguishes_sources_with_same_size_and_mtime(host, tmp_path):
    relative_path = "lib/python{}.{}/site-packages/kit.py".format(*sys.version_info)
    for version in ("1", "2"):
        source = (prefix := tmp_path / version) / relative_path
        filesystem.write_file(source, f"print({version})\n")
        os.utime(source, (1, 1))
        filesystem.write_symlink(prefix / "bin/python", os.path.realpath(sys.executable))
        with host.lock_prefix():
            bytecode.ensure_bytecode(host, prefix, {"kit": {relative_path: filesystem.get_file_signature(source)}})
        (bytecode_path,) = source.parent.glob("__pycache__/kit.*.pyc")
        assert subprocess.check_output([sys.executable, bytecode_path], text=True) == f"{version}\n"
