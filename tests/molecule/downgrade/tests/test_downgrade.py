"""These tests upgrade and then downgrade the driver with Debian's real packages."""

import re

import pytest

testinfra_hosts = ["gpu1"]


def test_first_upgrade_boots_into_driver(fleet):
    result = fleet.upgrade()
    assert result.ok, result
    assert fleet.get_loaded_driver("gpu1").split()[1].startswith("535.")


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("nvidia-smi --help", "-L -i -pm -pl -mig --query-gpu --query-compute-apps --format"),
        ("nvidia-modprobe --help", "-u -c"),
    ],
)
def test_real_programs_support_options_of_fakes(fleet, command, options):
    assert set(options.split()) <= set(re.findall(r"[\w.-]*\w", fleet.run_as_root("gpu1", f"/usr/bin/{command}")))


def test_older_branch_is_installed_only_by_upgrade(fleet):
    fleet.extra_vars["gpufleet_driver"] = {"source": "distro", "version": "470", "kernel_modules": "proprietary"}
    host_result = fleet.apply().hosts["gpu1"]
    assert (host_result.error, host_result.changes) == (None, ())
    assert "driver-differs" in [finding.code for finding in host_result.findings]

    result = fleet.upgrade()
    assert result.ok, result
    assert fleet.get_loaded_driver("gpu1").startswith("proprietary 470.")
    assert fleet.get_mig_profiles("gpu1") == ["3g.20gb"] * 2
    assert re.fullmatch(r"nvidia-tesla-470/470\..*: installed", fleet.run_as_root("gpu1", "dkms status"))
    assert "libcuda.so.470." in fleet.run_as_root("gpu1", "cat /run/cdi/nvidia.yaml")
    assert fleet.apply().hosts["gpu1"].changes == ()
