"""This module implements the command `python -m tests.harness`."""

import argparse
import json
import signal
import sys

from tests.harness import HarnessError, HostSpec, Lab, clean_labs, lab_state, prerequisites, remove_lab
from tests.harness.spec import HOST_FLAGS


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tests.harness", description="Real test hosts for gpufleet.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    subparsers.add_parser("install", help="install the Debian packages that labs need")
    subparsers.add_parser("ready", help="exit with an error if a prerequisite for labs is missing")
    up_parser = subparsers.add_parser("up", help="create or replace a lab and print its inventory path")
    up_parser.add_argument("name")
    up_parser.add_argument(
        "--host", action="append", default=[], help=f"NAME:OS[,group=GROUP][,gpu=PCI_ID][,{'][,'.join(HOST_FLAGS)}]"
    )
    up_parser.add_argument("--platforms", type=json.loads, default=[], help="a Molecule scenario's platforms, as JSON")
    subparsers.add_parser("down", help="remove a lab").add_argument("name")
    subparsers.add_parser("list", help="list the labs on this machine")
    clean_parser = subparsers.add_parser("clean", help="remove orphaned labs")
    clean_parser.add_argument("names", nargs="*", help="check only the labs with these names")
    clean_parser.add_argument("--all", action="store_true", help="also remove running labs")
    return parser


def _run_subcommand(arguments: argparse.Namespace) -> list[str]:
    """Run the subcommand that `arguments` selects and return its output lines."""
    if arguments.command == "install":
        return [f"installed {package}" for package in prerequisites.install_missing_packages()]
    if arguments.command == "ready":
        prerequisites.require_prerequisites()
        return []
    if arguments.command == "up":
        hosts = [*map(HostSpec.parse, arguments.host), *map(HostSpec.from_platform, arguments.platforms)]
        return [str(Lab.create(arguments.name, hosts, detached=True).inventory)]
    if arguments.command == "down":
        return [f"removed {arguments.name}"] if remove_lab(arguments.name) else []
    if arguments.command == "clean":
        return [f"removed {name}" for name in clean_labs(arguments.names, include_running=arguments.all)]
    return lab_state.list_lab_names()


def main() -> None:
    """Run the command line, and exit with the message of a HarnessError."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a partly created lab is then removed, as on SIGINT
    try:
        for line in _run_subcommand(_build_parser().parse_args()):
            print(line)
    except (HarnessError, PermissionError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
