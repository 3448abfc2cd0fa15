"""Constants that the rootless Docker resource shares with the command that starts each daemon."""

from __future__ import annotations

from pathlib import Path

ROOTLESS_SETTINGS_PATH = Path("/etc/gpufleet/rootless-docker.json")
ROOTLESS_GRANTS_DIRECTORY = Path("/etc/gpufleet/rootless-docker.d")  # a record for each user who may have a daemon
SLURM_CONFLICT_MESSAGE = "A rootless Docker daemon would run outside the user's Slurm job, with all of the node's GPUs."
