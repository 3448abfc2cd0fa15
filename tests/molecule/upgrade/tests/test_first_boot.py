"""These tests start after the first run, which has installed a driver that needs a reboot."""

testinfra_hosts = ["head"]


def test_check_mode_reports_upgrade_without_changes(fleet, lab):
    boot_ids, fingerprints = fleet.get_boot_ids(), lab.compute_fingerprints("node1")
    result = fleet.upgrade(check=True)
    assert result.ok, result
    assert result.hosts["node1"].changes == (
        "begin the upgrade",
        "drain Slurm node gpu-node1 until it is verified",
        "reboot",
    )
    assert result.hosts["head"].changes == ("begin the upgrade", "reboot")
    assert (fleet.list_rebooted_hosts(boot_ids), fleet.get_drain_reasons(), lab.compute_fingerprints("node1")) == (
        [],
        {},
        fingerprints,
    )


def test_single_batch_boots_every_host_into_driver(fleet, lab):
    fleet.run_as_root("node3", "touch /etc/lab/no-reset")
    result = fleet.upgrade(batch="100%")
    assert result.ok, result
    assert {fleet.get_loaded_driver(host) for host in lab.hosts} == {"open 580.82.07"}
    assert fleet.get_drain_reasons() == {}
    assert [result.hosts[host].changes.count("reboot") for host in ("node1", "node3")] == [1, 2]
    assert fleet.get_mig_profiles("node3") == ["3g.20gb", "1g.5gb", "1g.5gb"]


def test_reboot_restores_gpu_settings_before_slurmd_starts(fleet, lab):
    lab.reboot_host("node1")
    assert fleet.get_mig_profiles("node1") == ["3g.20gb", "1g.5gb", "1g.5gb"]
    settings = fleet.run_as_root("node1", "nvidia-smi --query-gpu=persistence_mode,power.limit --format=csv,noheader")
    assert settings.splitlines() == ["Enabled, 250.00"] * 2
    fleet.run_as_root("node1", "test -c /dev/nvidia-uvm && systemctl is-active nvidia-persistenced")
    assert '"0:2"' in fleet.run_as_root("node1", "cat /var/run/cdi/nvidia.yaml")
    gpu_ready_time = fleet.run_as_root(
        "node1", "systemctl show --value --property=ExecMainExitTimestampMonotonic gpufleet-gpu"
    )
    slurmd_start_time = fleet.run_as_root(
        "node1", "systemctl show --value --property=ExecMainStartTimestampMonotonic slurmd"
    )
    assert 0 < int(gpu_ready_time) < int(slurmd_start_time)


def test_runs_after_upgrade_change_nothing(fleet):
    for result in (fleet.apply(), fleet.upgrade()):
        assert {(host.status, host.notices) for host in result.hosts.values()} == {("ok", ())}
