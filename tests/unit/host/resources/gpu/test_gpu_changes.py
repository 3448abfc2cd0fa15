"""Tests the resource type `gpu`: device nodes, MIG layouts, power limits and CDI specs."""

import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu.cdi import CDI_SPEC_PATH
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu.original_settings import GpuSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu.resource import (
    BOOT_LINK,
    BOOT_SCRIPT,
    BOOT_UNIT,
    GPU,
    GpuSettingsSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.gpu.fake_nvidia_smi import TWO_INSTANCES

WRITE_CDI_SPEC = f"write the CDI spec {CDI_SPEC_PATH}"
UNMANAGED_SPEC_PATH = Path("/etc/cdi/nvidia.yaml")
RENAME_CDI_SPEC = f"rename the stale CDI spec {UNMANAGED_SPEC_PATH} to nvidia.yaml.stale"

pytestmark = pytest.mark.usefixtures("nvidia_smi")


def build_spec(cdi=False, **gpu_settings):
    return GpuSettingsSpec((GpuSpec(0, **gpu_settings),), cdi=cdi)


@pytest.mark.parametrize(
    ("current_layout", "desired_layout", "expected_changes"),
    [
        ((), TWO_INSTANCES, ["partition GPU 0 into 2 x 3g.20gb"]),
        (TWO_INSTANCES, ("3g.20gb", "1g.5gb"), ["partition GPU 0 into 1 x 3g.20gb, 1 x 1g.5gb"]),
        (TWO_INSTANCES, (), ["turn MIG off on GPU 0"]),
        (TWO_INSTANCES, TWO_INSTANCES, ["record the original GPU settings"]),
        (TWO_INSTANCES, None, []),
    ],
)
def test_gpu_converges_to_mig_layout(fake_host, nvidia_smi, current_layout, desired_layout, expected_changes):
    nvidia_smi.set_layout(current_layout)
    spec = build_spec(mig_layout=desired_layout)
    assert fake_host.apply_changes(GPU, spec) == expected_changes
    assert nvidia_smi.instances == (current_layout if desired_layout is None else desired_layout)
    assert fake_host.plan_changes(GPU, spec) == []


def test_gpu_destroys_compute_instances_before_gpu_instances(fake_host, system, nvidia_smi):
    nvidia_smi.set_layout(TWO_INSTANCES)
    fake_host.apply_changes(GPU, build_spec(mig_layout=()))
    assert system.list_commands("-i 0 -d") == ["nvidia-smi mig -i 0 -dci", "nvidia-smi mig -i 0 -dgi"]


def test_gpu_converges_to_power_limit(fake_host, nvidia_smi):
    assert fake_host.apply_changes(GPU, build_spec(power_limit=250)) == ["limit GPU 0 to 250 W"]
    assert nvidia_smi.power_limits[0] == "250.00"
    assert fake_host.plan_changes(GPU, build_spec(power_limit=250)) == []


@pytest.mark.parametrize(("persistence_mode", "has_uvm_node"), [("Disabled", True), ("Enabled", False)])
def test_gpu_creates_device_nodes_and_enables_persistence(fake_host, nvidia_smi, persistence_mode, has_uvm_node):
    nvidia_smi.persistence_mode = persistence_mode
    if not has_uvm_node:
        os.remove("/dev/nvidia-uvm")
    assert fake_host.apply_changes(GPU, GpuSettingsSpec()) == ["make the UVM nodes and turn persistence on"]
    assert fake_host.plan_changes(GPU, GpuSettingsSpec()) == []


@pytest.mark.parametrize(
    ("is_busy", "expected_reason"), [(True, "it is in use"), (False, "Slurm allocates it to jobs")]
)
def test_gpu_defers_layout_while_in_use_or_managed_by_slurm(fake_host, system, nvidia_smi, is_busy, expected_reason):
    nvidia_smi.is_busy = is_busy
    system.add_process(100, "/usr/sbin/slurmd")
    fake_host.apply_changes(GPU, build_spec(mig_layout=TWO_INSTANCES))
    assert nvidia_smi.pending_mig_mode == "Disabled"
    assert fake_host.context.notices == [
        f"The MIG layout of GPU 0 waits, since {expected_reason}. Run `gpufleet upgrade`."
    ]


def test_gpu_reports_mig_mode_pending_until_reboot(fake_host, nvidia_smi):
    nvidia_smi.can_reset = False
    fake_host.apply_changes(GPU, build_spec(mig_layout=TWO_INSTANCES))
    assert "its new MIG mode needs a reboot" in fake_host.context.notices[0]
    assert fake_host.plan_changes(GPU, build_spec(mig_layout=TWO_INSTANCES)) == []


def test_gpu_keeps_instances_when_process_starts_after_planning(fake_host, nvidia_smi):
    nvidia_smi.set_layout(TWO_INSTANCES)
    (change,) = GPU.plan_changes(fake_host.context, build_spec(mig_layout=()))
    nvidia_smi.is_busy = True
    with fake_host.context.lock_prefix(), pytest.raises(HostError, match="A process opened GPU 0"):
        change.apply()
    assert nvidia_smi.instances == TWO_INSTANCES


def test_gpu_verifies_layout_after_boot_script(fake_host):
    fake_host.add_command(str(BOOT_SCRIPT))
    with pytest.raises(HostError, match="GPU 0 still does not have that layout"):
        fake_host.apply_changes(GPU, build_spec(mig_layout=TWO_INSTANCES))


@pytest.mark.parametrize(
    ("gpu_attributes", "settings", "expected_message"),
    [
        ({}, {"mig_layout": ("3g.40gb",)}, "has no MIG profile 3g.40gb. Use 1g.5gb, 3g.20gb, 7g.40gb"),
        ({"mig_mode": "[N/A]"}, {"mig_layout": TWO_INSTANCES}, "GPU 0 does not have MIG support"),
        ({}, {"power_limit": 99}, "takes 100 to 400 W, not 99"),
        ({}, {"power_limit": 401}, "takes 100 to 400 W, not 401"),
        ({"power_limits": ["[N/A]"] * 3}, {"power_limit": 250}, "GPU 0 does not support a power limit"),
    ],
)
def test_gpu_rejects_unsupported_setting(fake_host, nvidia_smi, gpu_attributes, settings, expected_message):
    vars(nvidia_smi).update(gpu_attributes)
    with pytest.raises(HostError, match=expected_message):
        fake_host.plan_changes(GPU, build_spec(**settings))


@pytest.mark.parametrize(("spec", "expected_notice_count"), [(build_spec(power_limit=250), 1), (GpuSettingsSpec(), 0)])
def test_gpu_does_not_run_nvidia_smi_without_loaded_driver(fake_host, spec, expected_notice_count):
    os.remove("/proc/driver/nvidia/version")
    assert fake_host.plan_changes(GPU, spec) == []
    assert (len(fake_host.context.notices), fake_host.commands) == (expected_notice_count, [])


@pytest.mark.parametrize(
    ("has_toolkit", "expects_toolkit", "expected_changes"),
    [(False, False, []), (True, False, [WRITE_CDI_SPEC]), (False, True, [WRITE_CDI_SPEC])],
)
def test_gpu_writes_cdi_spec_only_with_container_toolkit(fake_host, has_toolkit, expects_toolkit, expected_changes):
    if has_toolkit:
        fake_host.add_command("nvidia-ctk --version", "NVIDIA Container Toolkit CLI version 1.20.0\n")
    assert fake_host.apply_changes(GPU, GpuSettingsSpec(cdi=expects_toolkit)) == expected_changes
    assert fake_host.plan_changes(GPU, GpuSettingsSpec(cdi=expects_toolkit)) == []


@pytest.mark.parametrize(
    ("old", "new", "expected_changes"),
    [
        ("580.95.05", "580.95.05", []),
        ("580.95.05", "570.172.08", [RENAME_CDI_SPEC]),
        ('"0"', '"0:1"', [RENAME_CDI_SPEC]),
    ],
)
def test_gpu_renames_unmanaged_cdi_spec_only_when_stale(fake_host, nvidia_smi, old, new, expected_changes):
    other_vendor_spec = nvidia_smi.render_cdi_spec("570.172.08").replace("nvidia.com/gpu", "example.org/gpu")
    unmanaged_spec = nvidia_smi.render_cdi_spec().replace(old, new)
    fake_host.write_files({UNMANAGED_SPEC_PATH: unmanaged_spec, "/etc/cdi/other.yaml": other_vendor_spec})
    assert fake_host.apply_changes(GPU, GpuSettingsSpec()) == expected_changes
    assert [path.read_text() for path in Path("/etc/cdi").glob("nvidia.*")] == [unmanaged_spec]


def test_gpu_replaces_cdi_specs_after_layout_change(fake_host, nvidia_smi):
    fake_host.write_files(dict.fromkeys((CDI_SPEC_PATH, UNMANAGED_SPEC_PATH), nvidia_smi.render_cdi_spec()))
    changes = fake_host.apply_changes(GPU, build_spec(cdi=True, mig_layout=TWO_INSTANCES))
    assert changes == ["partition GPU 0 into 2 x 3g.20gb", RENAME_CDI_SPEC, WRITE_CDI_SPEC]
    assert '"0:1"' in CDI_SPEC_PATH.read_text()


def test_gpu_removes_files_only_after_driver_is_unloaded(fake_host):
    paths = (BOOT_LINK, BOOT_UNIT, BOOT_SCRIPT, CDI_SPEC_PATH)
    fake_host.write_files(dict.fromkeys((*paths, UNMANAGED_SPEC_PATH), "kind: nvidia.com/gpu\n"))
    spec = GpuSettingsSpec(absent=True)
    assert fake_host.plan_changes(GPU, spec) == []
    os.remove("/proc/driver/nvidia/version")
    assert fake_host.apply_changes(GPU, spec) == [*(f"remove {path}" for path in paths), RENAME_CDI_SPEC]
    assert fake_host.plan_changes(GPU, spec) == []
