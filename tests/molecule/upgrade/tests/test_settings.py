"""These tests change the settings of running GPUs. The host `head` has Slurm's commands but is not a compute node."""

import pytest

testinfra_hosts = ["head"]

TWO_INSTANCE_SETTINGS = {"power_limit": 300, "cards": [{"index": 0, "mig": {"3g.20gb": 2}}]}


def test_busy_or_slurm_managed_gpu_keeps_mig_layout(fleet):
    fleet.extra_vars["gpufleet_gpu"] = TWO_INSTANCE_SETTINGS
    with fleet.run_gpu_process("head"):
        result = fleet.apply(limit="head,node1")
    for host, reason in (("head", "it is in use"), ("node1", "Slurm allocates it to jobs")):
        assert result.hosts[host].notices == (
            f"The MIG layout of GPU 0 waits, since {reason}. Run `gpufleet upgrade`.",
        )
        assert "limit GPU 0 to 300 W" in result.hosts[host].changes
        assert fleet.get_mig_profiles(host) == ["3g.20gb", "1g.5gb", "1g.5gb"]


def test_idle_gpu_is_repartitioned_and_cdi_specs_are_updated(fleet):
    fleet.run_as_root(
        "head", "mkdir -p /etc/cdi; cp /run/cdi/nvidia.yaml /etc/cdi; echo 'kind: other.org/gpu' > /etc/cdi/b.yaml"
    )
    planned_changes, applied_changes = (
        fleet.apply(limit="head", check=check).hosts["head"].changes for check in (True, False)
    )
    assert planned_changes == applied_changes
    assert applied_changes == (
        "partition GPU 0 into 2 x 3g.20gb",
        "rename the stale CDI spec /etc/cdi/nvidia.yaml to nvidia.yaml.stale",
        "write the CDI spec /var/run/cdi/nvidia.yaml",
    )
    assert fleet.get_mig_profiles("head") == ["3g.20gb"] * 2
    assert fleet.run_as_root("head", "grep -c MIG- /run/cdi/nvidia.yaml; ls /etc/cdi").split() == [
        "2",
        "b.yaml",
        "nvidia.yaml.stale",
    ]
    assert "Reloading" not in fleet.run_as_root("head", "journalctl --boot _PID=1")


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"cards": [{"index": 0, "mig": {"3g.40gb": 2}}]}, "GPU 0 has no MIG profile 3g.40gb. Use 1g.5gb, "),
        ({"mig": {"3g.20gb": 2}}, "GPU 1 does not have MIG"),
        ({"power_limit": 700}, "GPU 0 takes 100 to 400 W, not 700"),
    ],
)
def test_unsupported_setting_is_rejected_before_any_change(fleet, lab, monkeypatch, settings, expected_message):
    monkeypatch.setitem(fleet.extra_vars, "gpufleet_gpu", settings)
    fingerprints = lab.compute_fingerprints("head")
    assert expected_message in fleet.apply(limit="head").hosts["head"].error
    assert (fleet.get_mig_profiles("head"), lab.compute_fingerprints("head")) == (["3g.20gb"] * 2, fingerprints)


def test_mig_is_disabled(fleet, monkeypatch):
    monkeypatch.setitem(fleet.extra_vars, "gpufleet_gpu", {"mig": False})
    assert "turn MIG off on GPU 0" in fleet.apply(limit="head").hosts["head"].changes
    assert fleet.run_as_root("head", "nvidia-smi -i 0 --query-gpu=mig.mode.current --format=csv,noheader") == "Disabled"


def test_upgrade_applies_pending_layout_and_skips_other_hosts(fleet):
    assert fleet.apply(limit="head").ok
    boot_ids = fleet.get_boot_ids()
    result = fleet.upgrade(limit="head,node1")
    assert result.ok, result
    assert (fleet.list_rebooted_hosts(boot_ids), result.hosts["head"].changes) == (["node1"], ())
    assert (fleet.get_mig_profiles("node1"), fleet.get_drain_reasons()) == (["3g.20gb"] * 2, {})


def test_dropped_settings_are_restored(fleet, monkeypatch):
    monkeypatch.setitem(fleet.extra_vars, "gpufleet_gpu", {})
    assert fleet.apply(limit="head").ok
    assert fleet.upgrade(limit="node1").ok
    for host in ("head", "node1"):
        query = "nvidia-smi -i 0 --query-gpu=mig.mode.current,power.limit --format=csv,noheader"
        assert fleet.run_as_root(host, query) == "Disabled, 400.00"
    monkeypatch.undo()
    assert fleet.apply(limit="head").ok
    assert fleet.upgrade(limit="node1").ok
