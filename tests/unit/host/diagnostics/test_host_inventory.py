"""The probe of a host's existing accounts and software."""

import os

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.host_inventory import (
    gather_host_inventory,
    list_locked_users,
)


def test_gather_host_inventory_lists_users_toolkits_and_cluster(gpu_host, fake_host):
    fake_host.add_user("user1", 1000)
    fake_host.add_user("service", 1001, shell="/usr/sbin/nologin")
    fake_host.add_user("user2", 1002)
    os.rmdir("/home/user2")
    fake_host.write_files(
        {
            "/usr/local/cuda-12.4/include/cuda.h": "#define CUDA_VERSION 12040\n",
            "/usr/local/cuda-12.4/bin/nvcc": "",
            "/opt/cuda-runtime/include/cuda.h": "#define CUDA_VERSION 11080\n",
            "/run/slurm/conf/slurm.conf": "#ClusterName=old\nclustername = lab\n",
        }
    )
    os.symlink("cuda-12.4", "/usr/local/cuda-12")
    inventory = gather_host_inventory()
    assert (inventory.users, inventory.locked_users, inventory.can_become) == ({"user1": 1000}, (), True)
    assert (inventory.toolkits, inventory.slurm_cluster) == ({"12.4": "/usr/local/cuda-12.4"}, "lab")


@pytest.mark.parametrize(("second_profile", "expected"), [("7g.40gb", ("7g.40gb",)), ("1g.5gb", ())])
def test_gather_host_inventory_reports_only_common_mig_layout(gpu_host, fake_host, second_profile, expected):
    listing = "".join(
        f"GPU {index}: NVIDIA A100 (UUID: GPU-{index})\n  MIG {profile}     Device  0: (UUID: MIG-{index})\n"
        for index, profile in enumerate(("7g.40gb", second_profile))
    )
    fake_host.add_command("nvidia-smi -L", listing)
    assert gather_host_inventory().mig_layout == expected


@pytest.mark.parametrize(("gids", "sudo_status", "expected"), [([27], 1, True), ([], 0, True), ([100], 1, False)])
def test_gather_host_inventory_detects_sudo_access(fake_host, gids, sudo_status, expected):
    fake_host.add_group("sudo", 27)
    fake_host.add_command("sudo -n -l$", status=sudo_status)
    os.getgroups = lambda: gids  # FakeHost restores the attribute
    os.seteuid(1000)
    assert gather_host_inventory().can_become is expected


@pytest.mark.parametrize(("status", "expected"), [(0, ("user2",)), (1, None)])
def test_list_locked_users_reads_expiry_dates(fake_host, status, expected):
    fake_host.write_files({"/var/lib/gpufleet/accounts.json": "{}"})
    fake_host.add_command("cut -d: -f1,8 /etc/shadow", "user1:\nuser2:1\nuser3:20001\n", status=status)
    assert list_locked_users() == expected
