"""This test deploys the example rootless-hpc without root, on a cluster that has its own Slurm."""

import json
import re

from tests.harness import HostSpec
from tests.sites.example_site import build_gpu_host_spec, read_until

NODES = ("node1", "node2")
ALLREDUCE_PROGRAM = """from mpi4py import MPI
names = MPI.COMM_WORLD.allgather(MPI.Get_processor_name())
print("total", MPI.COMM_WORLD.allreduce(1), "on", *sorted(set(names)))
END"""
CLUSTER_INVENTORY = {  # the existing cluster, as its own admins configure it
    "all": {
        "hosts": {"front2": {}},
        "children": {"nodes": {"hosts": dict.fromkeys(NODES), "vars": {"gpufleet_driver": {"source": "nvidia"}}}},
        "vars": {
            "gpufleet_slurm": {
                "controller": "front2",
                "nodeset": False,
                "partitions": {"name": "gpu", "group": "nodes"},
            }
        },
    }
}


def test_account_without_sudo_runs_mpi_on_two_nodes(start_site):
    hosts = [HostSpec(name, "debian-13", shared=True) for name in ("gateway", "front2")]
    hosts += [build_gpu_host_spec(name, "10de:20b0", "10de:20b0", shared=True) for name in NODES]
    site = start_site(hosts, {"gateway.example.org": "gateway"})
    (cluster_inventory := site.directory / "centre.json").write_text(json.dumps(CLUSTER_INVENTORY))
    site.apply_until_converged(*NODES, inventory=cluster_inventory)
    site.run_as_root(
        "front2", "mkdir -p /shared/home; cp -a /home/admin /shared/home/user1; chown -R 2001:2001 /shared/home/user1"
    )
    for host in ("gateway", "front2", *NODES):
        site.run_as_root(
            host, "useradd -u 2001 -U -d /shared/home/user1 -s /bin/bash -p '*' user1; rm -f /usr/local/bin/gpu-*"
        )
        site.run_as_root(
            host, "mkdir -p /sw/batch; touch /sw/batch/init.sh; echo WORK=/shared/home/user1 >> /etc/environment"
        )
    allow_users_setting = f"AllowUsers root user1@{site.ip_addresses['gateway']}"
    site.run_as_root("front2", f"echo {allow_users_setting} > /etc/ssh/sshd_config.d/closed.conf; systemctl reload ssh")
    site.copy_example(
        "rootless-hpc",
        {
            r"gpufleet_hardware: .*": "",
            r"(?s)gpufleet_cuda:.*?(?=gpufleet_envs)": "",
            r"\*site": "source /sw/batch/init.sh",
            r"kind: venv.*builds: horovod": "python: '3.12', conda: [openmpi, mpi4py]",
            r"loads: nano, ": "",
            r"nodes: 4": "nodes: 2",
            r"(?s)import sys\n.*?END": ALLREDUCE_PROGRAM,
        },
    )
    assert site.lab.run_script("front2", "true", "user1").returncode
    site.apply_until_converged()

    output = site.run_guide_commands("user1", {"gpu-shell": "exit\n"})

    assert "total 4 on node1 node2" in output
    assert "on node" in site.run_on_client("ssh hi", "echo on $(hostname); exit\n")
    assert "<title>TensorBoard</title>" in fetch_tensorboard_page(site)


def fetch_tensorboard_page(site):
    """Return TensorBoard's start page, fetched through the SSH tunnel that gpu-serve prints."""
    serve_command = "ssh -tt hf 'source ~/gpufleet/init.sh; module load train; gpu-serve tensorboard --logdir logs'"
    fetch_program = "import urllib.request; print(urllib.request.urlopen('http://localhost:6006/').read(4000))"
    with site.start_on_client(serve_command) as server:
        try:
            tunnel_arguments = re.search(r"run:\s+ssh -N (.*\S)", read_until(server, r"CTRL\+C"))[1]
            return site.run_on_client(
                f'ssh -f {tunnel_arguments} sleep 10 >/dev/null 2>&1; python3 -c "{fetch_program}"'
            )
        finally:
            server.communicate(b"\x03")
