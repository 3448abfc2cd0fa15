"""Defines `gpufleet_jobs`: generated sbatch scripts."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ..._config import scalars
from ..._config.issues import ValidationIssue, find_duplicate_items, format_suggestion
from ..._config.model import ConfigModel
from ..._config.scalars import EnvironmentVariables, OneOrMany, Script, convert_int_to_string
from ..guide.config import GuideConfig
from ..modules.config import ModulesConfig
from ..slurm.config import Duration, PositiveInt, SlurmConfig, SlurmName

_RESERVED_SBATCH_OPTIONS = {  # the options that the planner checks, each with the job's key that sets it
    "partition": "partition",
    "nodes": "nodes",
    "gpus-per-node": "gpus_per_node",
    "ntasks-per-node": "tasks_per_node",
    "cpus-per-task": "cpus_per_task",
    "time": "time",
}


def _normalize_sbatch_options(options: Any) -> Any:
    if not isinstance(options, dict):
        return options
    normalized = {str(key).lstrip("-").replace("_", "-"): value for key, value in options.items()}
    for key, value in normalized.items():
        if not re.fullmatch(r"[a-z][a-z0-9-]+", key):
            raise ValueError(f"{key!r} is not a long option of sbatch. Write it like mem or mail-type.")
        if key in _RESERVED_SBATCH_OPTIONS:
            raise ValueError(f"Give {key} as the job's own {_RESERVED_SBATCH_OPTIONS[key]}, so that it is checked.")
        if re.search(r"[\x00-\x1f]", str(value)):
            raise ValueError(f"The value of {key} has more than one line. Give one.")
    return {
        key: value if isinstance(value, bool) else convert_int_to_string(value) for key, value in normalized.items()
    }


class JobConfig(ConfigModel):
    """Declares one sbatch script."""

    name: SlurmName
    """The script is `<prefix>/jobs/<name>.sbatch`."""
    command: Script = ""
    """The shell command of each task. The script's arguments are appended. Required unless the job is `absent`."""
    partition: SlurmName | None = None
    """The partition. Defaults to the cluster's default partition."""
    nodes: PositiveInt = 1
    """The number of nodes."""
    gpus_per_node: Annotated[int, Field(ge=0)] | None = None
    """The number of GPUs or MIG instances on each node."""
    gpu_type: SlurmName | None = None
    """The GPU type as Slurm names it, like `h100` or `1g.10gb`. Defaults to any type."""
    tasks_per_node: PositiveInt | None = None
    """The number of processes on each node. Defaults to one per GPU."""
    cpus_per_task: PositiveInt | None = None
    """The number of CPUs for each process."""
    time: Duration | None = None
    """Its time limit, like `"02:00:00"`."""
    env: scalars.ModuleName | None = None
    """The environment that it runs in, from `gpufleet_envs`."""
    image: scalars.ModuleName | None = None
    """The image that it runs in, from `gpufleet_images`."""
    launcher: Literal["srun", "mpirun", "torchrun", "none"] = "srun"
    """The program that starts the processes. With `none` the command runs once, on the first node."""
    setup: OneOrMany[Script] = ()
    """Shell lines that run first, like `source /sw/batch/init.sh`."""
    modules: OneOrMany[scalars.ModuleName] = ()
    """Modules to load after `setup`, and before the environment or image."""
    environment: EnvironmentVariables = Field(default={})
    """Environment variables for all processes, like `{NCCL_DEBUG: INFO}`. `$NAME` expands to the user's variable."""
    sbatch: Annotated[dict[str, bool | str], BeforeValidator(_normalize_sbatch_options)] = Field(default={})
    """Additional long options of `sbatch`, like `{mem: 64G, exclusive: true}`."""
    state: Literal["present", "absent"] = "present"
    """`absent` removes its script. Queued and running jobs have their own copy."""

    @property
    def processes_per_node(self) -> int:
        """Return `tasks_per_node`, or else one process per GPU."""
        return self.tasks_per_node or self.gpus_per_node or 1

    @property
    def cpus_per_node(self) -> int:
        """Return the number of CPUs that the job requests on each node."""
        return self.processes_per_node * (self.cpus_per_task or 1)

    @property
    def mebibytes(self) -> int | None:
        """Return the memory that `sbatch.mem` requests on each node, or None if it is unset or not a size."""
        match = re.fullmatch(r"(\d+)([KMGT]?)B?", str(self.sbatch.get("mem", "")).upper())
        return int(match[1]) * 1024 ** "KMGT".index(match[2] or "M") // 1024 if match else None


class JobsConfig(ModulesConfig, SlurmConfig, GuideConfig):
    """Defines the variables of the role jobs."""

    jobs: OneOrMany[JobConfig] = ()
    """Generated sbatch scripts, in `<prefix>/jobs`."""


def validate_jobs(config: JobsConfig) -> Iterator[ValidationIssue]:
    """Yield the issues in the jobs of `config`."""
    yield from find_duplicate_items(config, "jobs", "name")
    for index, job in enumerate(config.jobs):
        for key, message in _validate_job(job, config):
            yield ValidationIssue(("jobs", index, key), message)


def _validate_job(job: JobConfig, config: JobsConfig) -> Iterator[tuple[str, str]]:
    if job.state == "absent":
        return
    if not job.command:
        yield "command", "This key is required. Add it."
    if not config.slurm:
        yield "name", "Jobs need a cluster. Set gpufleet_slurm, with managed: false if someone else runs it."
        return
    if job.env and job.image:
        yield "image", "A job runs in an environment or in an image. Remove env or image."
    if job.gpu_type and not job.gpus_per_node:
        yield "gpu_type", "The job requests no GPU. Set gpus_per_node."
    for key, name, variable, items in (
        ("partition", job.partition, "gpufleet_slurm", config.slurm.partitions),
        ("env", job.env, "gpufleet_envs", config.envs),
        ("image", job.image, "gpufleet_images", config.images),
    ):
        names = [item.name for item in items]
        if name and name not in names:
            fix = format_suggestion(name, names) if names else "Declare it there."
            yield key, f"{variable} has no {name!r}. {fix}"
