"""The requirements of the tools that gpufleet installs in a prefix. They are locked like any other requirement."""

from .._lock.records import RequirementSpec

MICROMAMBA = RequirementSpec(kind="tools", name="micromamba", conda=("micromamba>=2",))
UV = RequirementSpec(kind="tools", name="uv", conda=("uv>=0.12",))
GIT = RequirementSpec(kind="tools", name="git", conda=("git",))
CONDA = RequirementSpec(kind="tools", name="conda", conda=("conda>=24",))
LMOD = RequirementSpec(kind="tools", name="lmod", conda=("lmod",))
APPTAINER = RequirementSpec(kind="tools", name="apptainer", conda=("apptainer>=1.3",))
# Later major versions need buildx to build images.
COMPOSE = RequirementSpec(kind="tools", name="docker-compose", conda=("docker-compose=2",))
