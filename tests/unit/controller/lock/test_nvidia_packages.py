"""Tests locking toolkits from signed fake NVIDIA repositories, and unpacking them into a temporary prefix."""

import functools
import http.server
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.toolkits import resource
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from tests.harness.vendors import toolkits
from tests.harness.vendors.formats import RepositorySigner
from tests.unit.builders import RELEASED_LOCKS, TODAY, V100, build_declaration, build_facts, get_spec

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("gpg", "gpgv", "rpmbuild", "createrepo_c"))), reason="needs the harness's packages"
)

NVIDIA_TOOLKIT = {"source": "nvidia", "compiler": "system"}


class SilentRequestHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def signed_repositories(tmp_path_factory):
    """Return the directory of the fake repositories and the fingerprint of their signing key."""
    directory = tmp_path_factory.mktemp("nvidia")
    signer = RepositorySigner.create(directory / "gnupg")
    try:
        toolkits.write_toolkit_repositories(directory / "www", signer)
    finally:
        signer.stop()
    return directory / "www", signer.fingerprint


@pytest.fixture
def plan_toolkit(signed_repositories, tmp_path):
    """Serve a copy of the repositories, and yield a function that locks and plans one toolkit from them."""
    handler = functools.partial(
        SilentRequestHandler, directory=shutil.copytree(signed_repositories[0], tmp_path / "www")
    )
    shutil.copytree(RELEASED_LOCKS, tmp_path / "locks")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def lock_and_plan(toolkit, *gpus, fingerprint=signed_repositories[1], **fact_overrides):
            network = {"mirrors": {"nvidia": f"http://127.0.0.1:{server.server_port}"}}
            network["fingerprints"] = {"nvidia": fingerprint}
            declaration = build_declaration(
                prefix=str(tmp_path / "prefix"), cuda=NVIDIA_TOOLKIT | toolkit, network=network
            )
            locks = LockStore(tmp_path / "locks")
            plan = plan_fleet({"n": declaration}, {"n": build_facts(*gpus, **fact_overrides)}, locks, TODAY)["n"]
            locks.save_files({})
            return plan

        yield lock_and_plan
        server.shutdown()


def install_toolkit(plan):
    """Apply the toolkit of `plan` in process, and return its CUDA home directory."""
    host = HostContext(HostSettings(plan.execution_plan.settings.prefix))
    [toolkit] = get_spec(plan, "cuda", "toolkits")
    umask = os.umask(0o022)
    try:
        with host.lock_prefix():
            for change in resource.plan_toolkit_changes(host, (toolkit,)):
                change.apply()
    finally:
        os.umask(umask)
    return Path(toolkit.path, "cuda")


@pytest.mark.parametrize("system", ["debian-12", "rocky-9.4"])
def test_install_unpacks_packages_without_scripts_or_driver(plan_toolkit, system):
    plan = plan_toolkit({"version": "12.4", "cudnn": "9.1", "nccl": "auto"}, os=system)
    cuda_home = install_toolkit(plan)
    assert "release 12.4.131" in subprocess.check_output([cuda_home / "bin/nvcc"], text=True)
    assert (cuda_home / "lib64/libcudnn.so").read_text() == "for 12"
    assert (cuda_home / "lib64/libnccl.so").read_text() == "for 12.4"
    assert {"cuda.h", "cudnn.h", "cudnn_version.h", "nccl.h"} <= set(os.listdir(cuda_home / "include"))
    [toolkit] = get_spec(plan, "cuda", "toolkits")
    urls = [download.url for component in toolkit.components for download in component.downloads]
    assert not [url for url in urls if "libnvidia" in url]
    assert not Path("/tmp/a-package-script-ran").exists()


@pytest.mark.parametrize("system", ["debian-12", "rhel-9"])
def test_older_update_locks_its_original_package_versions(plan_toolkit, system):
    cuda_home = install_toolkit(plan_toolkit({"version": "12.4.0", "packages_for": system}))
    assert (cuda_home / "lib64/libcudart.so").read_text() == "12.4.99"


def test_auto_selects_compatible_versions_and_lock_works_offline(plan_toolkit, tmp_path):
    for _ in range(2):
        resolved = plan_toolkit({"version": "auto", "cudnn": "auto"}, V100).resolved["parts"]["cuda auto"]
        assert (resolved["cuda"], resolved["cudnn"]) == ("12.6", "9.1.0.70")
        shutil.rmtree(tmp_path / "www/debian12", ignore_errors=True)
    assert "127.0.0.1" not in (tmp_path / "locks/cuda-auto.json.txt").read_text()


@pytest.mark.parametrize(
    ("system", "file", "expected_message"),
    [
        ("debian-12", "debian12/x86_64/InRelease", "is not signed"),
        ("debian-12", "debian12/x86_64/Packages", "not the file that was signed"),
        ("rhel-9", "rhel9/x86_64/repodata/repomd.xml", "is not signed"),
    ],
)
def test_solver_rejects_modified_index(plan_toolkit, tmp_path, system, file, expected_message):
    path = tmp_path / "www" / file
    original_text = path.read_text()
    path.write_text(re.sub("NVIDIA|Description|filelists", "x", original_text))
    assert path.read_text() != original_text
    assert expected_message in plan_toolkit({"version": "12.4", "packages_for": system}).findings[0].message


def test_solver_rejects_untrusted_signing_key(plan_toolkit):
    assert "gpufleet trusts" in plan_toolkit({"version": "12.4"}, fingerprint="A" * 40).findings[0].message


def test_install_rejects_modified_package(plan_toolkit, tmp_path):
    plan = plan_toolkit({"version": "12.6"})
    (tmp_path / "www/debian12/x86_64/cuda-nvcc-12-6_12.6.85-1_all.deb").write_bytes(b"other")
    with pytest.raises(HostError, match="SHA-256 mismatch"):
        install_toolkit(plan)


def test_missing_release_lists_available_releases(plan_toolkit):
    [finding] = plan_toolkit({"version": "12.2"}).findings
    assert "has no cuda 12.2" in finding.message
    assert "12.6.3, 12.4.1, 12.4.0" in finding.fix
