"""GPU settings, against the recorded output of a real H100. facts/fake_hardware.py describes the recording."""

import json
import subprocess

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu import resource
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.templates import render_template
from tests.unit.host.facts.fake_hardware import H100_RECORDING, add_recorded_h100


@pytest.fixture
def plan_gpu_changes(fake_host):
    def plan_gpu_changes(**settings):
        changes = resource.plan_gpu_changes(
            fake_host.context, resource.GpuSettingsSpec((resource.GpuSpec(0, **settings),))
        )
        return [change for change in changes if "GPU 0" in change.summary]

    add_recorded_h100(fake_host)
    return plan_gpu_changes


def test_plan_gpu_changes_validates_settings_against_gpu(plan_gpu_changes):
    assert plan_gpu_changes(mig_layout=(), power_limit=700) == []
    with pytest.raises(HostError, match="takes 200 to 700 W"):
        plan_gpu_changes(power_limit=150)
    with pytest.raises(HostError, match=r"no MIG profile 1g.5gb. Use 1g.10gb, 1g.10gb\+me, 1g.20gb, 2g.20gb, "):
        plan_gpu_changes(mig_layout=("1g.5gb",))


def test_mig_change_fails_if_layout_is_not_in_effect(plan_gpu_changes, fake_host):
    (change,) = plan_gpu_changes(mig_layout=("3g.40gb",))
    fake_host.add_command("(?!nvidia-smi)")
    with fake_host.context.lock_prefix(), pytest.raises(HostError, match="does not have that layout"):
        change.apply()


def test_boot_script_enables_mig_although_instance_listing_succeeds(tmp_path):
    cases = "".join(
        f"'{arguments}') cat <<'END'\n{'\n'.join(response['lines'])}\nEND\nexit {response['status']};;\n"
        for arguments, response in json.loads(H100_RECORDING["nvidia-smi.json"]).items()
    )
    (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\necho "$*" >> "$0.log"\ncase "$*" in\n{cases}esac\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    script = render_template("gpu", "gpufleet-gpu.sh", restored=(), kept=(), cards=(), spec="unused")
    argv = ["sh", "-c", script, "sh", "mig", "0", "3g.40gb"]
    subprocess.run(argv, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, check=True)
    assert "-i 0 -mig 1" in (tmp_path / "nvidia-smi.log").read_text().splitlines()
