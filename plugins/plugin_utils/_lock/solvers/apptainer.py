"""Solves the Apptainer installation that gpufleet provides."""

from ..records import CondaRecord
from .base import BaseSolver


class ApptainerSolver(BaseSolver):
    """The solver for the tool `apptainer`."""

    def solve_apptainer(self) -> tuple[CondaRecord, ...]:
        """Return the Apptainer packages, or none if the channel has no build for this architecture.

        That is not an error, since those hosts may have their own installation.
        """
        return self.solve_tool() if self._channel.list_versions("apptainer") else ()
