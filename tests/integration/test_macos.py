"""These tests apply inventories/legacy-mac to a Debian test host with fakes of Apple's and NVIDIA's programs."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import gpufleet
from tests.harness import HostSpec, Lab, get_lab_skip_reason
from tests.sites.example_site import SHELL_BLOCK_PATTERN

INTEGRATION_DIRECTORY = Path(__file__).parent
EXAMPLE_DIRECTORY = INTEGRATION_DIRECTORY.parents[1] / "inventories/legacy-mac"
DOWNLOADS_DIRECTORY = "/Users/user1/Downloads"
STATE_DIRECTORY = "/var/lib/stand-in"


def test_example_plans_offline():
    host = gpufleet.plan(EXAMPLE_DIRECTORY, offline=True).hosts["macbook"]
    assert (host.verdict, host.resolved["driver"]) == ("works", "387.10.10.10.35.106")


@pytest.fixture
def lab():
    with Lab.create_temporary(f"mac-{os.getpid()}", [HostSpec("macbook", "debian-13")]) as lab:
        subprocess.run(
            ["scp", "-qrF", lab.ssh_config, INTEGRATION_DIRECTORY / "macos", "macbook:/root/macos"], check=True
        )
        apt = f"http_proxy={lab.variables['lab_proxy']} https_proxy={lab.variables['lab_proxy']} apt-get -qq"
        run_as_root(lab, f"{apt} update && {apt} install --no-install-recommends git procps python3-venv")
        run_as_root(lab, "bash /root/macos/fake_macos.sh")
        yield lab


def run_as_root(lab, script):
    process = lab.run_script("macbook", script)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()


@pytest.mark.skipif(bool(get_lab_skip_reason()), reason=str(get_lab_skip_reason()))
def test_bare_mac_converges_to_pytorch_on_gpu(lab, tmp_path):
    inventory = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "inventory")
    lab_inventory = yaml.safe_load(lab.inventory.read_text())["all"]
    variables = lab_inventory["vars"] | lab_inventory["hosts"]["macbook"]
    variables["gpufleet_network"] = {"proxy": "{{ lab_proxy }}", "ca_bundle": "{{ lab_ca_bundle }}"}
    variables["gpufleet_macos__test"] = {"pytorch": {"git": "file:///srv/pytorch", "ref": "stand-in", "pip": []}}

    def apply_inventory(**options):
        result = gpufleet.apply(inventory, variables=variables, **options)
        assert "macbook" in result.hosts, result.errors
        return result.hosts["macbook"]

    run_as_root(lab, f"mv {DOWNLOADS_DIRECTORY}/Xcode_9.2.xip /root")
    error_message = apply_inventory().error
    assert "Xcode_9.2.xip is missing" in error_message
    assert "accept_licenses" in error_message
    run_as_root(lab, f"test ! -e /Library -a ! -e /opt/gpufleet && mv /root/Xcode_9.2.xip {DOWNLOADS_DIRECTORY}")

    variables["gpufleet_macos__test"]["accept_licenses"] = True
    planned_changes = apply_inventory(check=True).changes
    run_as_root(lab, "test ! -e /Library -a ! -e /opt/gpufleet")
    assert planned_changes == (
        "install web driver 387.10.10.10.35.106",
        "choose the web driver for the next boot",
        "unpack Xcode 9.2",
        "select Xcode 9.2",
        "accept Xcode's licence",
        "install CUDA 9.1",
        "install cuDNN 7.0.5",
        "build deviceQuery and cuda-smi",
        "build PyTorch for capability 3.0",
        "write /opt/gpufleet/init.sh",
    )

    run_as_root(lab, f"touch {STATE_DIRECTORY}/power-cut")  # the module is killed while CUDA's installer runs
    assert apply_inventory().status == "failed"
    resumed = apply_inventory()
    assert (resumed.error, resumed.changes) == (None, planned_changes[5:])
    assert "restart the Mac" in resumed.notices[0]

    run_as_root(lab, f"touch {STATE_DIRECTORY}/restarted && rm -r {DOWNLOADS_DIRECTORY}")
    assert apply_inventory().changes == ("try the GPU",)
    converged = apply_inventory()
    assert (converged.status, converged.notices) == ("ok", ())
    print_build_command = "python -c 'from torch import version; print(version.cuda, version.arch_list)'"
    script = f"source /opt/gpufleet/init.sh; deviceQuery; {print_build_command}"
    assert run_as_root(lab, f'cd /; runuser -u nobody -- bash -ec "{script}"') == "Result = PASS\n9.1 3.0"

    assert gpufleet.guide(inventory, tmp_path / "guide", variables=variables).ok
    blocks = [
        text
        for host_name, _, text in SHELL_BLOCK_PATTERN.findall((tmp_path / "guide/guide.md").read_text())
        if host_name == "macbook"
    ]
    output = run_as_root(lab, f"cd /; runuser -u nobody -- bash -ec {shlex.quote(''.join(blocks))}").splitlines()
    assert (output[0], output[-1]) == ("Result = PASS", "1000")
