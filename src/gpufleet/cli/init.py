"""The command `gpufleet init`."""

import shlex
from functools import partial
from typing import Annotated

import typer

import gpufleet

from .display import print_message
from .run_options import SharedOptions, add_shared_options, run_and_exit


@add_shared_options(exclude=["limit", "ask_become"])
def init(
    shared_options: SharedOptions,
    directory: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    extra_hosts: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    example: Annotated[str | None, typer.Option(help=f"One of {', '.join(gpufleet.examples())}.")] = None,
    hosts: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="HOST...", help="Hosts like admin@gpu1, or with -i, patterns."),
    ] = None,
    inventory: Annotated[
        list[str] | None, typer.Option("--inventory", "-i", help="An existing inventory whose hosts to inspect.")
    ] = None,
) -> None:
    """Create a site from an example or from the state of existing hosts. No host is changed."""
    if extra_hosts and not hosts:
        raise typer.BadParameter("Expected one directory. Hosts go after --from.")
    run = partial(
        gpufleet.init, directory, example=example, hosts=[*(hosts or ()), *(extra_hosts or ())], inventory=inventory
    )
    run_and_exit(run, shared_options, print_summary=partial(_print_new_site, directory=directory))


def _print_new_site(site: gpufleet.NewSite, directory: str) -> None:
    for group, names in site.groups.items():
        print_message(f"{group}: {', '.join(names)}")
    for name, host in site.hosts.items():
        if host.error:
            print_message(f"{name}: {host.status}: {host.error}", "red")
    if site.files:
        print_message("\n  ".join(["Wrote:", *site.files]))
        print_message(f"Next: gpufleet plan -i {shlex.quote(directory)}{'' if site.groups else ' --offline'}")
