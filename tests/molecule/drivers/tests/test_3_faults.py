"""These tests cover the errors that stop a host before any change, and the drift that the next run repairs."""

import json

import pytest

from tests.harness.vendors import server
from tests.molecule._shared.drivers import build_driver_options, list_nvidia_kernel_modules, run_on_host

testinfra_hosts = ["canonical"]

HOST = "canonical"
NVIDIA_SOURCE_OPTIONS = build_driver_options(HOST, upgrade=True, source="nvidia", version="580")
APT_SOURCE_PATH = "/etc/apt/sources.list.d/gpufleet-nvidia.sources"


@pytest.fixture
def run_expecting_refusal(lab, run_site):
    """Return a function that runs the playbook, asserts that it fails without changing HOST, and returns the output."""

    def run_playbook(*options):
        before = lab.compute_fingerprints(HOST)
        process = run_site(*options)
        assert process.returncode, process.stdout
        assert lab.compute_fingerprints(HOST) == before
        return process.stdout

    return run_playbook


def test_signing_key_with_wrong_fingerprint_is_rejected(run_expecting_refusal):
    network = {"mirrors": "{{ lab_vendors.mirrors }}"}
    output = run_expecting_refusal(
        *NVIDIA_SOURCE_OPTIONS, "--extra-vars", json.dumps({"gpufleet_network__vendors": network})
    )
    assert "gpufleet trusts EB693B3035CD5710E231E123A4B469963BF863CC" in output


def test_transitional_branch_is_rejected(run_expecting_refusal):
    output = run_expecting_refusal(
        *build_driver_options(HOST, upgrade=True, source="distro", version="550", kernel_modules="proprietary")
    )
    assert "Requesting driver 550.163.01 would install nvidia-dkms-570-server 570.172.08" in output


def test_next_kernel_requires_headers_and_gets_module(lab, run_expecting_refusal, rerun_site):
    run_on_host(lab, HOST, "mkdir -p /boot /lib/modules/9.9.0-1-generic; touch /boot/vmlinuz-9.9.0-1-generic")
    assert "No repository has linux-headers-9.9.0-1-generic" in run_expecting_refusal(*build_driver_options(HOST))

    run_on_host(lab, HOST, "install -D /dev/null /lib/modules/9.9.0-1-generic/build/Makefile")
    assert rerun_site(*build_driver_options(HOST)).list_changes(HOST) == [
        "build driver 580.95.05 for kernel 9.9.0-1-generic"
    ]
    assert list_nvidia_kernel_modules(lab, HOST, "9.9.0-1-generic") == ["580.95.05 Dual MIT/GPL"]
    run_on_host(lab, HOST, "rm -r /boot/vmlinuz-* /lib/modules/9.9.0-1-generic")


def test_interrupted_dpkg_run_is_completed(lab, rerun_site):
    run_on_host(
        lab, HOST, "cd /tmp; apt-get -qq download nvidia-dkms-580-server-open; dpkg --force-hold --unpack nvidia-dkms*"
    )
    rerun_site(*build_driver_options(HOST))
    assert run_on_host(lab, HOST, "dpkg --audit") == ""
    assert "nvidia-dkms-580-server-open" in run_on_host(lab, HOST, "apt-mark showhold")


def test_removed_holds_and_edited_blacklist_are_restored(lab, rerun_site):
    install_fake_command = (
        "printf '#!/bin/sh\\necho $* > /tmp/initramfs' | install /dev/stdin /usr/sbin/update-initramfs"
    )
    run_on_host(
        lab,
        HOST,
        f"{install_fake_command}; apt-mark unhold nvidia-utils-580-server; sed -i /nova/d /etc/modprobe.d/gpufleet*",
    )
    assert rerun_site(*build_driver_options(HOST)).list_changes(HOST) == [
        "hold the driver's packages",
        "block nouveau and nova",
    ]
    assert run_on_host(lab, HOST, "cat /tmp/initramfs") == "-u -k all"


def test_runfile_driver_is_reported_and_kept_during_upgrade(lab, run_site):
    run_on_host(lab, HOST, "touch /usr/bin/nvidia-uninstall")
    before = lab.compute_fingerprints(HOST)
    process = run_site(*build_driver_options(HOST, upgrade=True, version="590"))
    assert "It came from NVIDIA's runfile" in process.stdout
    assert lab.compute_fingerprints(HOST) == before
    run_on_host(lab, HOST, "rm /usr/bin/nvidia-uninstall")


def test_repository_rejected_by_apt_is_rolled_back(lab, run_site):
    release_path = (
        server.get_document_root(lab)
        / "nvidia/ubuntu2404"
        / run_on_host(lab, HOST, "uname -m | sed s/aarch64/sbsa/")
        / "InRelease"
    )
    original_text = release_path.read_text()
    release_path.write_text(original_text.replace("Origin: NVIDIA", "Origin: Other"))
    process = run_site(*build_driver_options(HOST), "--extra-vars", '{"gpufleet_gpu": {"dcgm": true}}')
    release_path.write_text(original_text)
    assert "so none was added" in process.stdout
    assert run_on_host(lab, HOST, "apt-get -qq update; find /etc/apt -name 'gpufleet-*'") == ""


def test_stale_signing_key_is_replaced_and_unmanaged_entry_takes_precedence(lab, rerun_site):
    rerun_site(*NVIDIA_SOURCE_OPTIONS)
    run_on_host(lab, HOST, "echo stale > /etc/apt/keyrings/gpufleet-nvidia.asc")
    [change] = rerun_site(*NVIDIA_SOURCE_OPTIONS).list_changes(HOST)
    assert change.startswith("renew the entry and the key")

    repository_url = run_on_host(lab, HOST, f"sed -n 's/^URIs: //p' {APT_SOURCE_PATH}")
    unmanaged_entry = f"deb [signed-by=/usr/share/keyrings/ubuntu.asc] {repository_url} /"
    run_on_host(lab, HOST, f"echo '{unmanaged_entry}' > /etc/apt/sources.list.d/cuda.list; ! apt-get -qq update")
    rerun_site(*build_driver_options(HOST, upgrade=True, source="nvidia", version="590"))
    run_on_host(lab, HOST, f"apt-get -qq update && test ! -e {APT_SOURCE_PATH}")
    assert list_nvidia_kernel_modules(lab, HOST) == ["590.48.01 Dual MIT/GPL"]


def test_secure_boot_stages_key_and_fails_until_enrolment(lab, run_site, rerun_site):
    options = build_driver_options("signed", upgrade=True, source="nvidia", version="580")
    process = run_site(*options, "-vvv")
    password = run_on_host(lab, "signed", "find /var/lib/gpufleet/mok-password -perm 600 | xargs cat")
    assert process.returncode
    assert "Enroll MOK" in process.stdout
    assert password not in process.stdout
    assert run_on_host(lab, "signed", "cat /var/lib/mok.staged") == f"{password}\n{password}"
    assert not list_nvidia_kernel_modules(lab, "signed")

    run_on_host(lab, "signed", "mv /var/lib/mok.staged /var/lib/mok.enrolled")
    rerun_site(*options)
    assert list_nvidia_kernel_modules(lab, "signed") == ["580.95.05 Dual MIT/GPL"]
