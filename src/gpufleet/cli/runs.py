"""The commands `gpufleet plan`, `lock`, `apply`, `upgrade`, `rollback` and `prune`."""

from functools import partial
from typing import Annotated

import typer

import gpufleet

from .run_options import InventoryOption, SharedOptions, add_shared_options, run_and_exit


@add_shared_options()
def plan(
    shared_options: SharedOptions,
    inventory: InventoryOption = None,
    offline: Annotated[bool, typer.Option("--offline", help="Contact nothing; use gpufleet_hardware.")] = False,
) -> None:
    """Show what would change and why."""
    run_and_exit(partial(gpufleet.plan, inventory, offline=offline), shared_options, is_plan=True)


@add_shared_options()
def lock(
    shared_options: SharedOptions,
    names: Annotated[list[str] | None, typer.Argument(help="With --update: only these, by name or kind.")] = None,
    inventory: InventoryOption = None,
    update: Annotated[bool, typer.Option("--update", help="Solve again, for newer versions.")] = False,
) -> None:
    """Write the locks that are missing or stale."""
    if names and not update:
        raise typer.BadParameter("Names require --update.")
    run_and_exit(partial(gpufleet.lock, inventory, update=names or update), shared_options)


@add_shared_options()
def apply(
    shared_options: SharedOptions,
    inventory: InventoryOption = None,
    check: Annotated[bool, typer.Option("--check", help="Change nothing; show what would change.")] = False,
    tags: Annotated[list[str] | None, typer.Option("--tags", "-t", help="Only these roles.")] = None,
) -> None:
    """Make the hosts match their declarations."""
    run_and_exit(partial(gpufleet.apply, inventory, check=check, tags=tags or ()), shared_options, is_check=check)


@add_shared_options()
def upgrade(
    shared_options: SharedOptions,
    inventory: InventoryOption = None,
    check: Annotated[bool, typer.Option("--check", help="Change nothing; show what would be done.")] = False,
    batch: Annotated[str | None, typer.Option(help="Hosts at a time: a number, or like 10%. By default 1.")] = None,
    wait: Annotated[float | None, typer.Option(min=0, help="Minutes to wait for a host's jobs. By default 60.")] = None,
) -> None:
    """Change drivers and MIG layouts in batches: drain, change, reboot, verify, resume."""
    run_and_exit(
        partial(gpufleet.upgrade, inventory, check=check, batch=batch, wait=wait), shared_options, is_check=check
    )


@add_shared_options()
def rollback(
    shared_options: SharedOptions,
    target: Annotated[str, typer.Argument(metavar="env:NAME", help="The environment.")],
    inventory: InventoryOption = None,
    check: Annotated[bool, typer.Option("--check", help="Change nothing; show what would change.")] = False,
) -> None:
    """Restore the previous generation of an environment, and its lock."""
    run_and_exit(partial(gpufleet.rollback, inventory, target, check=check), shared_options, is_check=check)


@add_shared_options()
def prune(
    shared_options: SharedOptions,
    inventory: InventoryOption = None,
    days: Annotated[int, typer.Option(min=0, help="Days since retirement. Jobs may still use newer files.")] = 30,
    check: Annotated[bool, typer.Option("--check", help="Change nothing; show what would be removed.")] = False,
) -> None:
    """Remove the generations and images that were retired more than --days ago."""
    run_and_exit(partial(gpufleet.prune, inventory, days=days, check=check), shared_options, is_check=check)
