"""GPU settings are restored to their original values when they are no longer declared."""

import os
import subprocess

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core import host_records
from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._core.original_values import get_record_path
from ansible_collections.gpufleet.stack.plugins.module_utils._facts import host_facts, nvidia_smi, processes
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu import cdi, original_settings, resource
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.templates import render_template

MIG_LAYOUT = ("3g.20gb", "3g.20gb")


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Return a host context that starts no process."""
    context = HostContext(HostSettings(str(tmp_path / "prefix")))
    monkeypatch.setattr(context, "get_command_output", lambda *argv: None)
    monkeypatch.setattr(context, "run_command", lambda argv: "")
    return context


class FakeGpu:
    """The state of one GPU, which the steps of the boot script change."""

    def __init__(self):
        self.watts, self.layout, self.mig_mode, self.is_busy = 350.0, (), False, False

    def list_states(self):
        mode = self.mig_mode
        return (nvidia_smi.GpuState(0, "GPU-0", True, mode, mode, self.watts, 100, 400, self.layout),)

    def run_step(self, _host, step, _index, value):
        if step == "power":
            self.watts = float(value)
        else:
            self.layout, self.mig_mode = tuple(filter(None, value.split(","))), bool(value)


@pytest.fixture
def gpu(monkeypatch):
    fake_gpu = FakeGpu()
    monkeypatch.setattr(host_facts, "detect_loaded_driver", lambda: host_facts.DriverInfo("580.95.05", "open"))
    monkeypatch.setattr(processes, "find_slurmd_process", lambda: None)
    monkeypatch.setattr(resource, "_UVM_NODES", ())
    monkeypatch.setattr(resource, "_run_boot_script", fake_gpu.run_step)
    monkeypatch.setattr(cdi, "iter_unmanaged_specs", list)
    monkeypatch.setattr(nvidia_smi, "query_gpu_states", fake_gpu.list_states)
    monkeypatch.setattr(nvidia_smi, "list_mig_instances", lambda _: list(fake_gpu.layout))
    monkeypatch.setattr(nvidia_smi, "list_mig_profiles", lambda _: [])
    monkeypatch.setattr(nvidia_smi, "is_gpu_busy", lambda _: fake_gpu.is_busy)
    monkeypatch.setattr(nvidia_smi, "read_default_power_limit", lambda _: 400.0)
    return fake_gpu


def configure_gpu(host, restore=True, **settings):
    """Apply `settings` to GPU 0, assert that a second plan is empty, and return the summaries of the changes."""
    gpus = (original_settings.GpuSpec(0, **settings),) if settings else ()
    spec = resource.GpuSettingsSpec(gpus, restore_originals=restore)
    changes = list(resource.plan_gpu_changes(host, spec))
    for change in changes:
        change.apply()
    assert list(resource.plan_gpu_changes(host, spec)) == []
    return [change.summary for change in changes]


def run_boot_script(directory, nvidia_smi_script, *, restored=(), kept=()):
    """Run the boot script with a fake nvidia-smi in `directory`, and return its output lines."""
    (executable := directory / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi_script}\n")
    executable.chmod(0o755)
    script = render_template(
        "gpu", "gpufleet-gpu.sh", cards=(), spec="", record=get_record_path("GPU"), restored=restored, kept=kept
    )
    environment = {"PATH": f"{directory}:{os.defpath}"}
    result = subprocess.run(["sh", "-c", script], env=environment, capture_output=True, text=True, check=False)
    return result.stdout.splitlines()


def test_undeclared_gpu_settings_are_restored_once_gpu_is_idle(host, gpu):
    configure_gpu(host, mig_layout=MIG_LAYOUT, power_limit=250)
    assert configure_gpu(host, restore=False) == []
    gpu.is_busy = True
    assert configure_gpu(host) == ["limit GPU 0 to 350 W"]
    assert "it is in use" in host.notices[0]
    gpu.is_busy = False
    assert configure_gpu(host) == ["turn MIG off on GPU 0"]


def test_gpu_settings_changed_by_admin_are_preserved(host, gpu):
    configure_gpu(host, mig_layout=MIG_LAYOUT, power_limit=250)
    gpu.watts, gpu.layout = 300.0, ("7g.40gb",)
    configure_gpu(host)
    assert (gpu.watts, gpu.layout) == (300, ("7g.40gb",))


@pytest.mark.parametrize(("layout", "expected"), [("3g.20gb,3g.20gb", ""), ("7g.40gb", "7g.40gb")])
@pytest.mark.usefixtures("gpu")
def test_list_original_layouts_returns_layout_to_restore(host, layout, expected):
    configure_gpu(host, mig_layout=MIG_LAYOUT)
    assert original_settings.list_original_layouts([layout]) == (expected,)


def test_mig_mode_is_restored_after_reboot_removed_instances(host, gpu):
    configure_gpu(host, mig_layout=MIG_LAYOUT)
    gpu.layout = ()
    assert configure_gpu(host) == ["turn MIG off on GPU 0"]


def test_gpu_settings_of_legacy_host_are_restored_to_factory_values(host, gpu, monkeypatch):
    monkeypatch.setattr(host_records, "list_legacy_directories", lambda _: [host.state_directory])
    gpu.watts, gpu.layout, gpu.mig_mode = 250.0, MIG_LAYOUT, True
    configure_gpu(host, mig_layout=MIG_LAYOUT, power_limit=250)
    configure_gpu(host)
    assert (gpu.watts, gpu.mig_mode) == (400, False)


@pytest.mark.parametrize(("original", "expected"), [((), "-i 0 -mig 0"), (("7g.40gb",), "mig -i 0 -cgi 7g.40gb -C")])
def test_boot_script_restores_the_recorded_layout(host, gpu, tmp_path, original, expected):
    gpu.layout, gpu.mig_mode = original, bool(original)
    configure_gpu(host, mig_layout=MIG_LAYOUT)
    assert run_boot_script(tmp_path, 'echo "$@"', restored=[0, 1])[-1] == expected


@pytest.mark.parametrize(("mig_mode", "is_recreated"), [("Enabled", True), ("Disabled", False)])
@pytest.mark.usefixtures("gpu")
def test_boot_script_keeps_last_layout_without_declaration(host, tmp_path, mig_mode, is_recreated):
    configure_gpu(host, mig_layout=MIG_LAYOUT)
    lines = run_boot_script(tmp_path, f'case "$*" in *query*) echo {mig_mode};; *) echo "$@";; esac', kept=[0])
    assert (f"mig -i 0 -cgi {','.join(MIG_LAYOUT)} -C" in lines) == is_recreated
