"""Tests the result of the health check before and after an upgrade."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu.original_settings import GpuSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu.resource import GpuSettingsSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.maintenance.health import (
    HealthQuery,
    check_host_health,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.maintenance.resource import (
    MAINTENANCE,
    MaintenanceSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.gpu.fake_nvidia_smi import DRIVER_VERSION, TWO_INSTANCES

BOOT_ID = "5b2f9c1e-0000-4000-8000-000000000000"


@pytest.fixture(autouse=True)
def boot_host(fake_host, nvidia_smi):
    fake_host.write_files({"/proc/sys/kernel/random/boot_id": f"{BOOT_ID}\n"})


def test_check_host_health_reports_nothing_for_healthy_host(fake_host):
    assert check_host_health(fake_host.context, HealthQuery("580", "open", fail_on_error=True)) == {
        "waiting": [],
        "faults": [],
        "is_unfinished": False,
        "is_controller": False,
        "mig_mode_is_pending": False,
    }


@pytest.mark.parametrize(
    ("query", "expected_error", "needs_upgrade"),
    [
        (HealthQuery("590"), f"open driver {DRIVER_VERSION} is loaded in place of driver 590", True),
        (HealthQuery(gpu_settings=GpuSettingsSpec((GpuSpec(0, TWO_INSTANCES),))), "GPU 0 lacks its MIG layout", True),
        (HealthQuery(gpu_settings=GpuSettingsSpec(absent=True)), f"open driver {DRIVER_VERSION} is still loaded", True),
        (HealthQuery(services=("nvidia-fabricmanager",)), "nvidia-fabricmanager is not running", False),
    ],
)
def test_check_host_health_separates_upgrade_reasons_from_faults(fake_host, query, expected_error, needs_upgrade):
    result = check_host_health(fake_host.context, query)
    assert (result["faults"], result["waiting"]) == ([expected_error], [expected_error] * needs_upgrade)


@pytest.mark.parametrize(("bound_driver", "expected_faults"), [("", ["nvidia-smi sees 1 of 2 GPUs"]), ("vfio-pci", [])])
def test_check_host_health_counts_gpus_except_passthrough(fake_host, system, bound_driver, expected_faults):
    system.add_pci_gpu(1, bound_driver)
    assert check_host_health(fake_host.context, HealthQuery())["faults"] == expected_faults


def test_check_host_health_raises_for_fault_when_required(fake_host):
    fake_host.add_command("systemctl is-failed gpufleet-gpu.service", "failed\n")
    with pytest.raises(HostError, match=r"failed its health check: gpufleet-gpu\.service failed"):
        check_host_health(fake_host.context, HealthQuery(fail_on_error=True))


def test_check_host_health_reports_unfinished_upgrade_and_pending_mig_mode(fake_host, nvidia_smi):
    fake_host.apply_changes(MAINTENANCE, MaintenanceSpec(active=True))
    nvidia_smi.pending_mig_mode = "Enabled"
    result = check_host_health(fake_host.context, HealthQuery())
    assert (result["is_unfinished"], result["mig_mode_is_pending"]) == (True, True)


@pytest.mark.parametrize(("version", "needs_reboot"), [("580", False), ("590", True)])
def test_check_host_health_asks_admin_to_reboot_ansible_controller(fake_host, version, needs_reboot):
    assert check_host_health(fake_host.context, HealthQuery(version, controller_boot_id=BOOT_ID))["is_controller"]
    assert any("will not reboot it" in notice for notice in fake_host.context.notices) == needs_reboot


def test_check_host_health_waits_for_boot_to_finish(fake_host, system):
    system.add_handler("systemctl show", lambda _: "starting\n" if system.elapsed_seconds < 5 else "running\n")
    check_host_health(fake_host.context, HealthQuery())
    assert 5 <= system.elapsed_seconds < 6
