"""These tests start real labs, and check their services and their clean-up."""

import contextlib
import json
import os
import signal
import ssl
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import pytest

from tests.harness import HarnessError, HostSpec, Lab, clean_labs, get_lab_skip_reason, remove_lab, token_service
from tests.harness.cache import CACHE_DIRECTORY, ensure_cache_entry
from tests.harness.commands import run_command, wait_until
from tests.harness.lab_state import LabState
from tests.unit.builders import ROOT

pytestmark = pytest.mark.skipif(get_lab_skip_reason() is not None, reason=str(get_lab_skip_reason()))

HOSTS = [HostSpec("node1", "debian-13"), HostSpec("gpu1", "debian-12", gpus=("10de:1db4",), cloud_kernel=True)]


@pytest.fixture(scope="module")
def lab():
    with Lab.create_temporary(f"selftest-{os.getpid()}", HOSTS) as lab:
        yield lab


@pytest.fixture
def lab_name():
    lab_name = f"selftest-{os.getpid()}-b"
    yield lab_name
    remove_lab(lab_name)


def get_output(lab, host, script, user="root"):
    process = lab.run_script(host, script, user)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def get_process_names(lab_state):
    """Return the name of each process in the cgroup of `lab_state`, keyed by PID."""
    process_names = {}
    for pid in lab_state.list_pids():
        with contextlib.suppress(OSError):
            process_names[pid] = Path(f"/proc/{pid}/comm").read_text().strip()
    return process_names


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def kill_lab_creation(lab_name):
    """Kill the `up` command for `lab_name` while its host boots. Return the lab's state and its orphaned processes."""
    command = [sys.executable, "-m", "tests.harness", "up", lab_name, "--host", "node1:debian-13"]
    with subprocess.Popen(command, cwd=ROOT) as creator:
        try:
            wait_until(
                lambda: (lab_state := LabState.load(lab_name)) and "systemd" in get_process_names(lab_state).values(),
                "boot",
                None,
                600,
            )
        finally:
            creator.kill()
    assert creator.returncode == -signal.SIGKILL
    assert not Lab(lab_name).inventory.exists()
    lab_state = LabState.load(lab_name)
    orphaned_processes = get_process_names(lab_state)
    assert {"tinyproxy", "systemd-nspawn", "systemd"} <= set(orphaned_processes.values())
    assert lab_state.bridge in run_command("ip", "link")
    return lab_state, orphaned_processes


def assert_lab_removed(lab_state, pids):
    assert not [pid for pid in pids if is_running(pid)]
    assert not Path(lab_state.cgroup).exists()
    assert str(lab_state.directory) not in Path("/proc/mounts").read_text()
    wait_until(
        lambda: lab_state.bridge not in run_command("ip", "link"),
        "the removal of the bridge and its ports",
        timeout_seconds=10,
    )


@pytest.mark.parametrize("spec", HOSTS, ids=lambda spec: spec.name)
def test_host_is_minimal_installation(lab, spec):
    assert get_output(lab, spec.name, ". /etc/os-release; echo $ID-$VERSION_ID") == spec.os
    assert get_output(lab, spec.name, "id -un; sudo id -un; stat -c %a /dev/fuse", "admin").split() == [
        "admin",
        "root",
        "666",
    ]
    assert get_output(lab, spec.name, "ip route show default; ls /usr/local/share/ca-certificates") == ""
    assert lab.run_script(
        spec.name, "command -v curl || python3 -c 'import apt' || apt-config dump | grep -i ::proxy\\ "
    ).returncode


def test_only_gpu_host_has_pci_device(lab):
    assert get_output(lab, "gpu1", "cat /sys/bus/pci/devices/*/{vendor,device,class}") == "0x10de\n0x1db4\n0x030200"
    assert get_output(lab, "node1", "ls /sys/bus/pci/devices") == ""


def test_fake_kernel_has_headers_available_through_proxy(lab):
    release = get_output(lab, "gpu1", "uname -r")
    assert "-cloud-" in release
    assert get_output(lab, "gpu1", "cat /proc/sys/kernel/osrelease") == release
    get_output(lab, "gpu1", f"http_proxy={lab.variables['lab_proxy']} apt-get update --error-on=any")
    assert f"Inst linux-headers-{release} " in get_output(lab, "gpu1", f"apt-get install -s linux-headers-{release}")


def test_host_is_isolated_from_local_machine(lab):
    assert get_output(lab, "node1", "findmnt -no VFS-OPTIONS /proc/sys").startswith("ro,")
    assert lab.run_script("node1", "systemctl is-enabled systemd-binfmt").stdout == "masked\n"
    for namespace in ("cgroup", "ipc", "mnt", "net", "pid", "uts"):
        assert get_output(lab, "node1", f"readlink /proc/1/ns/{namespace}") != os.readlink(f"/proc/self/ns/{namespace}")


def test_reboot_host_keeps_disk_state_and_hardware(lab):
    get_output(lab, "gpu1", "touch /run/forgotten /etc/kept")
    lab.reboot_host("gpu1")
    assert (
        get_output(lab, "gpu1", "ls /run/forgotten /etc/kept; cat /sys/bus/pci/devices/*/vendor") == "/etc/kept\n0x10de"
    )


def test_registry_requires_api_key_for_ngc_images(lab):
    variables = lab.variables
    ssl_context = ssl.create_default_context(cafile=variables["lab_ca_bundle"])
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=ssl_context))

    def fetch_manifest(repository, tag, api_key):
        url = f"https://{variables['lab_registry']}/v2/{repository}/manifests/{tag}"
        with pytest.raises(HTTPError) as challenge:
            opener.open(url)
        challenge.value.close()
        realm = challenge.value.headers["WWW-Authenticate"].split('"')[1]
        headers = {"Authorization": token_service.build_basic_authorization(api_key)} if api_key else {}
        with opener.open(Request(f"{realm}?scope=repository:{repository}:pull", headers=headers)) as response:
            token = json.load(response)["token"]
        accept = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json"
        with opener.open(Request(url, headers={"Authorization": f"Bearer {token}", "Accept": accept})) as response:
            return json.load(response)

    index = fetch_manifest("nvidia/tensorflow", "25.02-tf2-py3", variables["lab_registry_key"])
    assert [entry["platform"]["architecture"] for entry in index["manifests"]] == ["amd64", "arm64"]
    assert len(fetch_manifest("library/python", "3.11-slim", None)["layers"]) == 1
    for api_key in (None, "wrong"):
        with pytest.raises(HTTPError, match="401") as error_info:
            fetch_manifest("nvidia/pytorch", "25.02-py3", api_key)
        error_info.value.close()


def test_create_rejects_name_in_use(lab):
    with pytest.raises(HarnessError, match="in use"):
        Lab.create(lab.name, HOSTS)
    assert get_output(lab, "node1", "hostname") == "node1"


def test_clean_labs_removes_orphaned_lab_and_keeps_running_lab(lab, lab_name):
    lab_state, orphaned_processes = kill_lab_creation(lab_name)
    assert clean_labs([lab_name, lab.name]) == [lab_name]
    assert_lab_removed(lab_state, orphaned_processes)
    assert not lab_state.directory.exists()
    assert get_output(lab, "node1", "hostname") == "node1"


def test_create_replaces_orphaned_lab_of_same_name(lab, lab_name):
    lab_state, orphaned_processes = kill_lab_creation(lab_name)
    with Lab.create_temporary(lab_name, [HostSpec("other", "debian-13")]) as second_lab:
        assert_lab_removed(lab_state, orphaned_processes)
        assert get_output(second_lab, "other", "hostname") == "other"
        assert second_lab.variables["lab_proxy"] != lab.variables["lab_proxy"]
        assert second_lab.variables["lab_registry_key"] != lab.variables["lab_registry_key"]


def test_ensure_cache_entry_discards_failed_build(lab_name):
    def build_entry(temporary_path):
        temporary_path.mkdir()
        raise HarnessError("the mirror went away")

    with pytest.raises(HarnessError, match="went away"):
        ensure_cache_entry(LabState.reserve_name(lab_name), "selftest", "recipe", build_entry)
    assert not list(CACHE_DIRECTORY.glob("selftest-*"))
