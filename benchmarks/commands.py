"""This benchmark times the other commands, compared with a ping on test hosts and with the plan on offline hosts."""

import sys
import tempfile
from pathlib import Path

from benchmarks.planning import write_inventory
from benchmarks.timing import compare_commands
from tests.harness import Lab
from tests.harness.spec import HostSpec


def measure_online_commands(host_count: int, directory: Path) -> None:
    """Time doctor, report, init and lock on `host_count` test hosts, with output in `directory`."""
    with Lab.create_temporary(
        "bench-doctor", [HostSpec(f"node{index}", "debian-13") for index in range(host_count)]
    ) as lab:
        inventory_options = ["-i", str(lab.inventory)]
        options = [*inventory_options, "-e", "gpufleet_scope=system"]
        commands = {
            "ping": ["ansible", *inventory_options, "all", "-m", "ping", "-e", "ansible_pipelining=true"],
            "doctor": ["gpufleet", "doctor", *options],
            "report": ["gpufleet", "report", *options, "-o", str(directory / "report.html")],
            "init": ["sh", "-c", 'gpufleet init "$(mktemp -d -p "$0")" "$@"', str(directory), *inventory_options],
        }
        commands["lock"] = ["gpufleet", "lock", *options]
        compare_commands(f"{host_count} test hosts", commands, round_count=3)


def measure_offline_commands(host_count: int, directory: Path) -> None:
    """Time the offline commands on an inventory of `host_count` hosts, written into `directory`."""
    (inventory := directory / f"inventory-{host_count}").mkdir()
    write_inventory(inventory, host_count)
    commands = {
        "plan --offline": ["gpufleet", "plan", "--offline", "--json", "-i", str(inventory)],
        "report --offline": [
            "gpufleet",
            "report",
            "--offline",
            "-i",
            str(inventory),
            "-o",
            str(directory / "page.html"),
        ],
        "guide": ["gpufleet", "guide", "-i", str(inventory), "-o", str(directory / "guide")],
    }
    compare_commands(f"{host_count} hosts", commands, round_count=3)


def measure_check_command() -> None:
    """Time `gpufleet check` for a typical stack, and for the worst case: a search for a fix that finds none."""
    unsatisfiable_command = "gpufleet check --gpu k80 --pip tensorflow --pip jax --pip torch; test $? = 1"
    commands = {
        "ansible --version": ["ansible", "--version"],
        "check": ["gpufleet", "check", "--gpu", "v100", "--pip", "torch"],
        "check, at its longest": ["sh", "-c", unsatisfiable_command],
    }
    compare_commands("one stack", commands, round_count=7)


if __name__ == "__main__":
    measure_check_command()
    with tempfile.TemporaryDirectory() as directory_name:
        for host_count in (10, 1000):
            measure_offline_commands(host_count, Path(directory_name))
        for host_count in map(int, sys.argv[1:] or ["1", "25"]):
            measure_online_commands(host_count, Path(directory_name))
