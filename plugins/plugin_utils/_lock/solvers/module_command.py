"""Solves the packages that provide the `module` command."""

from ..channel import CondaChannelClient
from ..records import CondaRecord
from .base import BaseSolver

_TCL_MODULES_PACKAGE = "environment-modules"


class ModuleCommandSolver(BaseSolver):
    """The solver for the tool `lmod`."""

    def solve_module_command(self) -> tuple[CondaRecord, ...]:
        """Return the Lmod packages, or Environment Modules if the channel has no Lmod for this architecture.

        The fallback combines the Tcl scripts of the x86_64 package with a native tclsh.
        """
        if self._channel.list_versions("lmod"):
            return self.solve_tool()
        x86_target = self._request.target.model_copy(update={"arch": "x86_64"})
        x86_records = CondaChannelClient(self._context.network.mirrors.conda, x86_target, None).solve_specs(
            [f"{_TCL_MODULES_PACKAGE}>=5"], ()
        )
        tcl_records = self._channel.solve_specs(["tk=8.6"], self._previous.conda)
        return (*tcl_records, *(record for record in x86_records if record.name == _TCL_MODULES_PACKAGE))
