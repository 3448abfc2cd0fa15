"""This benchmark measures the cost per host of a small site on up to 50 test hosts.

It also measures how long a failing host delays the others.
"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from benchmarks.timing import Command, measure_peak_megabytes, measure_seconds, report_timings
from tests.harness import HostSpec, Lab

HOST_COUNTS = (5, 25, 50)
ROUND_COUNT = 3
TIMEOUT_SECONDS = 30
FAILED_EXIT_CODE = 2  # ansible-playbook's exit status if a host fails
INVENTORY_VARIABLES = {
    "gpufleet_users": [
        {"name": f"user{index}", "ssh_keys": "{{ lab_ssh_public_key }}", "ngc_api_key": "{{ lab_registry_key }}"}
        for index in range(5)
    ],
    "gpufleet_ngc": {"registry": "{{ lab_registry }}"},
    "gpufleet_network": {"ca_bundle": "{{ lab_ca_bundle }}"},
}


def prepare_playbook_command(lab: Lab, host_count: int, directory: Path) -> Command:
    """Write an inventory of `host_count` hosts of `lab` into `directory`, and return the command that applies it."""
    lab_inventory = yaml.safe_load(lab.inventory.read_text())["all"]
    hosts = {name: lab_inventory["hosts"][name] for name in lab.hosts[:host_count]}
    (inventory := directory / str(host_count) / "hosts.yml").parent.mkdir()
    inventory.write_text(yaml.safe_dump({"all": {"hosts": hosts, "vars": lab_inventory["vars"] | INVENTORY_VARIABLES}}))
    return ["ansible-playbook", "-i", inventory, "gpufleet.stack.site"]


def measure_host_failures(lab: Lab, command: Command) -> dict[str, float]:
    """Time `command` while one host's Python hangs, and then while another host loses its network."""
    hanging_host, disconnected_host = lab.hosts[:2]
    lab.run_script(
        hanging_host, "cd /usr/bin; mv python3 python3.kept; echo 'exec sleep 600' > python3; chmod +x python3"
    )
    timings = {
        "one host hangs": measure_seconds([*command, "-e", f"preflight_timeout={TIMEOUT_SECONDS}"], FAILED_EXIT_CODE)
    }
    lab.run_script(hanging_host, "mv /usr/bin/python3.kept /usr/bin/python3")
    lab.run_script(
        disconnected_host, "systemd-run --on-active=1 --timer-property=AccuracySec=1ms ip link set host0 down"
    )
    return timings | {
        "one host is silent": measure_seconds(
            [*command, "-e", f"preflight_timeout={TIMEOUT_SECONDS}"], FAILED_EXIT_CODE
        )
    }


def main(directory: Path) -> None:
    """Run the benchmark with inventories in `directory` and print the results."""
    with Lab.create_temporary(
        "bench-fleet", [HostSpec(f"node{index:02}", "debian-13") for index in range(HOST_COUNTS[-1])]
    ) as lab:
        commands = {
            f"{host_count} hosts": prepare_playbook_command(lab, host_count, directory) for host_count in HOST_COUNTS
        }
        *_, largest_command = commands.values()
        report_timings("first run", [{f"{HOST_COUNTS[-1]} hosts": measure_seconds(largest_command)}])
        for command in commands.values():
            measure_seconds(command)  # writes the lock files
        report_timings(
            "converged",
            [{name: measure_seconds(command) for name, command in commands.items()} for _ in range(ROUND_COUNT)],
        )
        for name, command in commands.items():
            print(f"converged: {name}: {measure_peak_megabytes(command):.0f} MB")
        call_count = subprocess.check_output([*largest_command, "-vvv"], stdin=subprocess.DEVNULL, text=True).count(
            "Using module file"
        )
        print(f"converged: {call_count / HOST_COUNTS[-1]:g} module calls for each host")
        report_timings(
            f"{HOST_COUNTS[-1]} hosts, with a time-out of {TIMEOUT_SECONDS} s",
            [measure_host_failures(lab, largest_command)],
        )


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
