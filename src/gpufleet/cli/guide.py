"""The command `gpufleet guide`."""

from functools import partial
from typing import Annotated

import typer

import gpufleet

from .display import print_message
from .run_options import InventoryOption, SharedOptions, add_shared_options, run_and_exit


@add_shared_options(exclude=["ask_become"])
def guide(
    shared_options: SharedOptions,
    inventory: InventoryOption = None,
    output: Annotated[str, typer.Option("--output", "-o", help="The output directory.")] = "guide",
) -> None:
    """Write the guide for the site's users, as Markdown and as one HTML page."""
    run_and_exit(
        partial(gpufleet.guide, inventory, output),
        shared_options,
        is_quiet=True,
        print_summary=partial(_print_written_files, output=output),
    )


def _print_written_files(result: gpufleet.Guide, output: str) -> None:
    if result.ok:
        print_message("\n".join(f"Wrote {path}" for path in result.written) or f"The guide in {output} is up to date.")
