"""This test reboots a node whose driver gpufleet did not install."""

testinfra_hosts = ["head"]

# Like the real nvidia-smi when root runs it, this fake creates the device files, which a reboot removes.
FAKE_NVIDIA_SMI = r"#!/bin/sh\n[ -e /dev/nvidia0 ] || mknod -m 666 /dev/nvidia0 c 1 3\n"


def test_device_files_exist_before_slurmd_starts(fleet, wait_until):
    fleet.run_as_root("node2", f"printf '{FAKE_NVIDIA_SMI}' > /usr/bin/nvidia-smi; chmod +x /usr/bin/nvidia-smi")
    fleet.lab.reboot_host("node2")
    wait_until(lambda: fleet.lab.run_script("node2", "timeout 5 scontrol show slurmd").returncode == 0)
    assert fleet.run_as_root("node2", "ls /dev/nvidia*") == "/dev/nvidia0"
    fleet.run_as_root(
        "head", "scontrol update NodeName=node2 State=RESUME || true"
    )  # Slurm may mark a rebooted node down
    assert (
        fleet.run_as_root("head", "cd /tmp; srun --quiet --gpus=a100:1 --immediate=90 printenv CUDA_VISIBLE_DEVICES")
        == "0"
    )
