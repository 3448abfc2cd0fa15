"""This benchmark compares `gpufleet plan --offline` with `ansible-inventory --list` on inventories of several sizes."""

import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.timing import compare_commands, measure_peak_megabytes

GPUS = ["V100", "T4", "A100", "H100", "L40S", "A10", "RTX 4090", "RTX 3090", "H200", "L4"]


def write_inventory(directory: Path, host_count: int) -> None:
    """Write an inventory of `host_count` hosts into `directory`, in one group for each of GPUS."""
    (directory / "group_vars").mkdir()
    groups = {
        f"group{index}": {"hosts": {f"node{host_index}": None for host_index in range(index, host_count, 10)}}
        for index in range(10)
    }
    (directory / "hosts.yml").write_text(yaml.safe_dump(groups))
    for group, gpu in zip(groups, GPUS, strict=True):
        variables = {
            "gpufleet_hardware": {"gpus": [gpu] * 4, "os": "debian-13", "driver": "580"},
            "gpufleet_cuda": [{"version": "12.4", "cudnn": "auto"}],
            "gpufleet_envs": [{"name": "train", "python": "3.12", "pip": ["torch", "torchvision"]}],
            "gpufleet_users": [{"name": f"user{index}"} for index in range(25)],
        }
        (directory / f"group_vars/{group}.yml").write_text(yaml.safe_dump(variables))


if __name__ == "__main__":
    for host_count in map(int, sys.argv[1:] or ["10", "1000", "10000"]):
        with tempfile.TemporaryDirectory() as directory_name:
            write_inventory(Path(directory_name), host_count)
            plan_command = ["gpufleet", "plan", "--offline", "--json", "-i", directory_name]
            commands = {
                "ansible-inventory": ["ansible-inventory", "--list", "-i", directory_name],
                "plan --offline": plan_command,
            }
            compare_commands(f"{host_count} hosts", commands, round_count=3)
            print(f"{host_count} hosts: plan --offline: {measure_peak_megabytes(plan_command):.0f} MB")
