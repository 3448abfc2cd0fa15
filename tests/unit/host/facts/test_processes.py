"""The processes and containers that a change to the GPUs would affect."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import gpu_containers, processes
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import docker_api
from tests.unit.host.facts.fake_hardware import add_process


def test_list_cuda_processes_skips_monitors_and_graphics(fake_host):
    add_process(fake_host, 10, "python", open_files=["/dev/null", "/dev/nvidia-uvm"])
    add_process(fake_host, 11, "nv-hostengine", open_files=["/dev/nvidia-uvm"])
    add_process(fake_host, 12, "Xorg", open_files=["/dev/nvidia0"])
    fake_host.filesystem.create_dir("/proc/13")  # exits during the scan
    assert processes.list_cuda_processes() == ["python (10)"]


@pytest.mark.parametrize(("options", "expected"), [({}, "10"), ({"uid": 2001}, None), ({"container_pid": 1}, None)])
def test_find_slurmd_process_requires_root_outside_container(fake_host, options, expected):
    add_process(fake_host, 10, "slurmd", **options)
    assert getattr(processes.find_slurmd_process(), "name", None) == expected


def test_list_slurm_step_processes_skips_cgroup_holder(fake_host):
    add_process(fake_host, 10, "slurmstepd", arguments=["infinity"])
    add_process(fake_host, 11, "slurmstepd", arguments=["[42.batch]"])
    add_process(fake_host, 12, "slurmstepd", uid=2001)
    assert [path.name for path in processes.list_slurm_step_processes()] == ["11"]


@pytest.mark.parametrize(
    ("has_pid_file", "cgroup_driver", "expected_count"),
    [(True, "systemd", 1), (True, "cgroupfs", 0), (False, "systemd", 0)],
)
def test_iter_reload_warnings_names_containers_without_cdi(
    fake_host, monkeypatch, has_pid_file, cgroup_driver, expected_count
):
    device_requests = {"hook": [{"Driver": ""}], "cdi": [{"Driver": "cdi"}], "cpu": None}
    responses = {
        "/info": {"CgroupDriver": cgroup_driver},
        "/containers/json": [{"Id": name} for name in (*device_requests, "removed")],
        **{
            f"/containers/{name}/json": {"Name": f"/{name}", "HostConfig": {"DeviceRequests": requests}}
            for name, requests in device_requests.items()
        },
    }
    monkeypatch.setattr(docker_api, "query_daemon", responses.get)
    fake_host.write_files({"/run/docker.pid": "1"} if has_pid_file else {})
    warnings = list(gpu_containers.iter_reload_warnings())
    assert ["these containers: hook. " in warning for warning in warnings] == [True] * expected_count
