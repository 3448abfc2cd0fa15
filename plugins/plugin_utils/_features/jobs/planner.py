"""Plans the sbatch script of each job. All architectures share one script."""

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from ....module_utils._resources.files.resource import FILES, FileSpec
from ..._feature_api.resolved_prefix import ResolvedArchPrefix
from ..._feature_api.resource import Resource
from ..._feature_api.templates import render_template
from ..slurm.config import SlurmSettings
from . import nodeset
from .config import JobConfig, JobsConfig

MPI_VARIABLES = {"NCCL_DEBUG": "WARN", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "^openib"}  # NCCL transfers the tensors

_SHELL_SYNTAX_PATTERN = re.compile(r"[;&|<>()$`#\n\\]|^\w+=")
# Matches a command that cannot take trailing arguments, or that refers to the positional parameters itself.
_NO_TRAILING_ARGUMENTS_PATTERN = re.compile(r"\$\{?[@*1-9]|\n|\s#|([;&]|\s[})]|\b(done|fi|esac))$|^\(")
_VARIABLE_PATTERN = re.compile(r"(\$(?:[A-Za-z_]\w*|\{[A-Za-z_]\w*\}))")
_TORCHRUN_TEMPLATE = (
    'torchrun --nnodes="$SLURM_JOB_NUM_NODES" --node-rank="$SLURM_NODEID" --nproc-per-node={processes}'
    ' --master-addr="$SLURM_LAUNCH_NODE_IPADDR" --master-port=$((20000 + SLURM_JOB_ID % 10000))'
)


def get_jobs_directory(prefix: PurePosixPath) -> PurePosixPath:
    """Return the directory of the sbatch scripts in `prefix`."""
    return prefix / "jobs"


def plan_prefix(resolved_prefix: ResolvedArchPrefix[JobsConfig]) -> Iterator[Resource[Any]]:
    """Yield `nodeset` for `resolved_prefix`, and the job scripts of all architectures in its prefix."""
    yield from nodeset.plan_prefix(resolved_prefix)
    configs = [arch_prefix.declaration for arch_prefix in resolved_prefix.arch_prefixes]
    jobs = {job.name: (job, config.slurm) for config in configs for job in config.jobs}
    image_variables = {image.name: image.variable for config in configs for image in config.images}
    files = tuple(
        _plan_script(job, slurm, resolved_prefix.prefix, image_variables.get(job.image or "", ""))
        for job, slurm in jobs.values()
    )
    yield Resource(FILES, files)


def _plan_script(job: JobConfig, slurm: SlurmSettings | None, prefix: PurePosixPath, image_variable: str) -> FileSpec:
    path = str(get_jobs_directory(prefix) / f"{job.name}.sbatch")
    if job.state == "absent":
        return FileSpec(path, absent=True)
    return FileSpec(path, render_job_script(job, slurm, prefix, image_variable))


def render_job_script(job: JobConfig, slurm: SlurmSettings | None, prefix: PurePosixPath, image_variable: str) -> str:
    """Return the sbatch script of `job`, which loads modules from `prefix`. `image_variable` holds its SIF's path."""
    variables = (MPI_VARIABLES if job.launcher == "mpirun" else {}) | job.environment
    return render_template(
        "jobs",
        "job.sbatch",
        job=job,
        options=list(_iter_sbatch_options(job, slurm)),
        prefix=prefix,
        modules=[*job.modules, *filter(None, (job.env, job.image))],
        variables={name: _quote_preserving_variables(value) for name, value in variables.items()},
        words=[
            *_build_launcher_command(job, list(variables)),
            *_build_container_command(image_variable),
            _build_task_command(job),
        ],
    )


def _iter_sbatch_options(job: JobConfig, slurm: SlurmSettings | None) -> Iterator[str]:
    partition = slurm and slurm.find_partition(job.partition)
    has_one_task = job.launcher == "torchrun"  # torchrun starts each node's processes itself
    options = {
        "job-name": job.name,
        "partition": partition.name if partition else job.partition,
        "nodes": job.nodes,
        "ntasks-per-node": 1 if has_one_task else job.processes_per_node,
        "cpus-per-task": job.cpus_per_node if has_one_task else job.cpus_per_task,
        "gpus-per-node": job.gpus_per_node and ":".join(filter(None, (job.gpu_type, str(job.gpus_per_node)))),
        "time": job.time,
        "output": "%x-%j.out",
    }
    for name, value in options.items():
        if value and name not in job.sbatch:
            yield f"--{name}={value}"
    for name, value in job.sbatch.items():
        if value is not False:
            yield f"--{name}" if value is True else f"--{name}={_quote_directive_value(str(value))}"


def _quote_directive_value(value: str) -> str:
    """Quote `value` if needed: sbatch splits a directive at whitespace, and ends it at `#`."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"' if re.search(r"""[\s#"'\\]|^$""", value) else value


def _build_launcher_command(job: JobConfig, variable_names: list[str]) -> list[str]:
    if job.launcher == "mpirun":
        exports = " ".join(f"-x {name}" for name in ("PATH", *variable_names) if not name.startswith("OMPI_MCA_"))
        return ["mpirun --bind-to none --map-by slot", f"{exports} ${{LD_LIBRARY_PATH:+-x LD_LIBRARY_PATH}}"]
    return [] if job.launcher == "none" else ["srun --kill-on-bad-exit"]


def _build_container_command(image_variable: str) -> list[str]:
    # `singularity` is the only command name that both Apptainer and Singularity install.
    return [f'singularity exec --nv --bind "$PWD" --pwd "$PWD" "${image_variable}"'] if image_variable else []


def _build_task_command(job: JobConfig) -> str:
    """Return the command line of each task of `job`.

    A command with shell syntax gets its own shell, so that each task runs all of it and expands its own variables.
    """
    is_simple = not _SHELL_SYNTAX_PATTERN.search(job.command)
    script = job.command if _NO_TRAILING_ARGUMENTS_PATTERN.search(job.command) else f'{job.command} "$@"'
    command = script if is_simple else f'bash -c {shlex.quote(script)} {job.name} "$@"'
    if job.launcher != "torchrun":
        return command
    is_python = is_simple and re.match(r"-m\s|\S+\.py(\s|$)", command)
    torchrun = _TORCHRUN_TEMPLATE.format(processes=job.processes_per_node) + ("" if is_python else " --no-python")
    return f"""bash -c 'exec {torchrun} "$@"' torchrun \\\n    {command}"""


def _quote_preserving_variables(value: str) -> str:
    """Quote `value` so that the shell expands only its `$NAME` and `${NAME}` references."""
    parts = enumerate(_VARIABLE_PATTERN.split(value))
    return "".join(f'"{part}"' if index % 2 else shlex.quote(part) for index, part in parts if part) or "''"
