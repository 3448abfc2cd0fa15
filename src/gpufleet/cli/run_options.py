"""The options and the run loop that all commands that run Ansible share."""

import inspect
import json
import signal
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Annotated, Any

import typer

import gpufleet

from .display import RunDisplay, print_message

_EXIT_STATUS = {"ok": 0, "invalid": 2}
_ANSIBLE_OPTION_HELP = "As for ansible-playbook."
type _Command = Callable[..., None]

InventoryOption = Annotated[
    list[str] | None, typer.Option("--inventory", "-i", help="A file or directory. The default is in ansible.cfg.")
]


@dataclass(frozen=True)
class SharedOptions:
    """The command-line options that `add_shared_options` adds to a command."""

    limit: Annotated[str | None, typer.Option("--limit", "-l", help="Only the hosts that match this pattern.")] = None
    extra_vars: Annotated[list[str] | None, typer.Option("--extra-vars", "-e", help=_ANSIBLE_OPTION_HELP)] = None
    vault_file: Annotated[str | None, typer.Option("--vault-password-file", help=_ANSIBLE_OPTION_HELP)] = None
    ask_vault: Annotated[bool, typer.Option("--ask-vault-pass", "-J", help="Ask for the Vault password.")] = False
    ask_become: Annotated[bool, typer.Option("--ask-become-pass", "-K", help="Ask for the sudo password.")] = False
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False


def add_shared_options(*, exclude: Collection[str] = ()) -> Callable[[_Command], _Command]:
    """Return a decorator for a command whose first parameter is a `SharedOptions`.

    In the signature that Typer reads, the fields of that class replace the parameter, except those in `exclude`.
    """

    def wrap_command(command: _Command) -> _Command:
        _, *own_parameters = inspect.signature(command, eval_str=True).parameters.values()
        shared_parameters = [
            parameter
            for parameter in inspect.signature(SharedOptions).parameters.values()
            if parameter.name not in exclude
        ]

        @wraps(command)
        def run_command(**arguments: Any) -> None:
            command(
                SharedOptions(**{parameter.name: arguments.pop(parameter.name) for parameter in shared_parameters}),
                **arguments,
            )

        run_command.__signature__ = inspect.Signature([*own_parameters, *shared_parameters])  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in (*own_parameters, *shared_parameters)
        }
        return run_command

    return wrap_command


def run_and_exit(
    run: Callable[..., gpufleet.Result],
    shared_options: SharedOptions,
    is_plan: bool = False,
    is_check: bool = False,
    is_quiet: bool = False,
    print_summary: Callable[[Any], None] | None = None,
) -> None:
    """Call `run` with `shared_options`, print its result, and exit with the corresponding status.

    `print_summary` replaces the default summary. With `is_quiet`, warnings and changes are not displayed during the
    run, since the result contains them.
    """
    arguments = [f"--extra-vars={value}" for value in shared_options.extra_vars or ()]
    arguments += [f"--vault-password-file={shared_options.vault_file}"] if shared_options.vault_file else []
    options = gpufleet.Options(
        limit=shared_options.limit,
        ansible_args=arguments,
        vault_password=typer.prompt("Vault password", hide_input=True, err=True) if shared_options.ask_vault else None,
        become_password=typer.prompt("sudo password", hide_input=True, err=True) if shared_options.ask_become else None,
        cancel=(cancel := threading.Event()),
    )
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: cancel.set())
    with RunDisplay(is_dry_run=is_plan or is_check) as display:
        result = run(**options, on_event=partial(_show_progress_only, display) if is_quiet else display.show_event)
    if shared_options.as_json:
        typer.echo(json.dumps(result.as_json(), indent=2))
    elif print_summary:
        print_summary(result)
        for error in result.errors:
            print_message(f"error: {error}", "red", err=True)
    else:
        display.print_summary(result, is_detailed=is_plan)
    raise typer.Exit(_EXIT_STATUS.get(result.status, 1))


def _show_progress_only(display: RunDisplay, event: gpufleet.Event) -> None:
    if not isinstance(event, gpufleet.Notice):
        display.show_event(replace(event, changes=()) if isinstance(event, gpufleet.TaskFinished) else event)
