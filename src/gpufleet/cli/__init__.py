"""The command line."""

import typer

from .check import check
from .doctor import doctor, report
from .guide import guide
from .init import init
from .runs import apply, lock, plan, prune, rollback, upgrade

app = typer.Typer(
    help="Declare the GPU stack of your machines, prove that it fits, and apply it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they can print local variables, which can contain secrets
)
for command in (init, check, plan, lock, apply, guide, doctor, report, upgrade, rollback, prune):
    app.command()(command)


def main() -> None:
    """Run the `gpufleet` command with the arguments in `sys.argv`."""
    app()
