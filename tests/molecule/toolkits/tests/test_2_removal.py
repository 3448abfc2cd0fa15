"""This test removes toolkits and modules with `state: absent`."""


def test_removal_keeps_adopted_directory(fleet):
    fleet.extra_vars["gpufleet_cuda"] = [{"version": version, "state": "absent"} for version in ("9.0", "9.2")]
    fleet.extra_vars["gpufleet_modules"] = [{"name": "env/site", "state": "absent"}]
    assert fleet.apply().ok
    assert not any(host.changes for host in fleet.apply().hosts.values())
    for host in fleet.lab.hosts:
        assert (
            fleet.run_as_root(host, "find /opt/gpufleet/*/ -path '*cuda/*'; test -x /sw/compiler/cuda-9.0.176/bin/nvcc")
            == ""
        )
