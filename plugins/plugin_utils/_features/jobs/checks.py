"""Checks that each job can run in its partition."""

from collections.abc import Iterator, Sequence

from ..._feature_api.contexts import HostClassContext
from ..._feature_api.host_class import HostClass
from ..._findings import Finding
from ..slurm.config import PartitionConfig, parse_duration_seconds
from ..slurm.membership import list_partition_hosts
from ..slurm.partitions import NodeCapacity, iter_node_capacities
from .config import JobConfig, JobsConfig


def list_findings(context: HostClassContext[JobsConfig]) -> Iterator[Finding]:
    """Yield the findings about the jobs of `context`."""
    config = context.config
    for job in config.jobs:
        if job.state == "present":
            yield from _check_absent_modules(job, config)
            if config.slurm and (partition := config.slurm.find_partition(job.partition)):
                yield from _check_job_in_partition(context, job, partition, config.slurm.managed)


def _check_job_in_partition(
    context: HostClassContext[JobsConfig], job: JobConfig, partition: PartitionConfig, is_managed: bool
) -> Iterator[Finding]:
    nodes = list(iter_node_capacities(partition, context.host_class, context.fleet))
    # The inventory lists every node only for a managed cluster.
    node_count = len(list_partition_hosts(partition, context.config, context.fleet.groups)) if is_managed else None
    subject = f"The job {job.name}, in the partition {partition.name},"
    for predicate, fix in (
        *_check_partition_limits(job, partition, node_count),
        *_find_unmet_requests(job, nodes, node_count, is_managed),
    ):
        yield Finding("error", "job-does-not-fit", f"{subject} {predicate}.", fix)
    for node in nodes:
        yield from _check_job_software(job, subject, node, context.host_class, is_managed)
    has_gpu_option = job.gpus_per_node is not None or any(key.startswith(("gpus", "gres")) for key in job.sbatch)
    if not has_gpu_option and not job.tasks_per_node and any(node.gpu_types for node in nodes):
        yield Finding("warning", "job-without-gpus", f"{subject} requests no GPU.", "Set gpus_per_node.")


def _check_absent_modules(job: JobConfig, config: JobsConfig) -> Iterator[Finding]:
    """Report each environment, image or other module that `job` loads and that has `state: absent` in `config`."""
    items = [*getattr(config, variable) for variable in ("modules", "cuda", "envs", "conda", "images")]
    for name in filter(None, (*job.modules, job.env, job.image)):
        states = {item.state for item in items if name in (item.name, item.name.partition("/")[0])}
        if states == {"absent"}:
            message = f"The job {job.name} loads {name}, which has state: absent."
            yield Finding("error", "job-does-not-fit", message, "Give the job state: absent too, or load another.")


def _check_partition_limits(
    job: JobConfig, partition: PartitionConfig, node_count: int | None
) -> Iterator[tuple[str, str]]:
    """Yield a predicate and a fix for each limit of `partition` that `job` exceeds."""
    max_nodes = min((limit for limit in (partition.max_nodes, node_count) if limit is not None), default=job.nodes)
    if job.nodes > max_nodes:
        yield f"requests {job.nodes} nodes, and can have {max_nodes}", "Lower its nodes, or choose another partition."
    max_time = partition.max_time
    if job.time and max_time and parse_duration_seconds(job.time) > parse_duration_seconds(max_time):
        yield f"requests {job.time}, and the limit is {max_time}", "Lower its time."


def _find_unmet_requests(
    job: JobConfig, nodes: Sequence[NodeCapacity[JobsConfig]], node_count: int | None, is_managed: bool
) -> Iterator[tuple[str, str]]:
    """Yield a predicate and a fix for each request of `job` that too few of `nodes` satisfy.

    `node_count` includes the nodes that were never probed, which are assumed to satisfy any request.
    """
    unprobed_count = node_count - len(nodes) if node_count else 0
    required_count = min(job.nodes, node_count) if node_count else 1
    gpu_type = job.gpu_type if is_managed else None  # an unmanaged cluster has its own names for GPU types
    available_types = sorted({*node.gpu_types for node in nodes})
    if gpu_type and gpu_type not in available_types and not unprobed_count:
        type_names = ", ".join(available_types) or "none"
        yield f"requests GPUs of type {gpu_type}, and there are {type_names}", "Correct its gpu_type."
        return
    gpu_counts = [node.gpu_types.count(gpu_type) if gpu_type else len(node.gpu_types) for node in nodes]
    for unit, requested, capacities, keys in (
        ("GPUs", job.gpus_per_node, gpu_counts, "gpus_per_node"),
        ("CPUs", job.cpus_per_node, [node.cpu_count for node in nodes], "tasks_per_node or cpus_per_task"),
        ("MiB of memory", job.mebibytes, [node.memory_mebibytes for node in nodes], "sbatch.mem"),
    ):
        suitable_count = unprobed_count + sum(
            capacity is None or capacity >= (requested or 0) for capacity in capacities
        )
        if capacities and suitable_count < required_count:
            max_capacity = max(capacity or 0 for capacity in capacities)
            shortfall = f"only {suitable_count} have as many" if suitable_count else f"the most is {max_capacity}"
            yield f"requests {requested} {unit} on each of {job.nodes} node(s), and {shortfall}", f"Lower its {keys}."


def _check_job_software(
    job: JobConfig, subject: str, node: NodeCapacity[JobsConfig], host_class: HostClass[JobsConfig], is_managed: bool
) -> Iterator[Finding]:
    """Report an environment or image of `job` that is not installed for `node`, or not checked against its GPUs."""
    if not (name := job.env or job.image):
        return
    providers = [node.host_class] if node.host_class and is_managed else filter(None, (host_class, node.host_class))
    target_hardware = [
        *arch_prefix.get_target_hardware(item)
        for provider in providers
        for arch_prefix in provider.arch_prefixes
        for item in (arch_prefix.declaration.envs if job.env else arch_prefix.declaration.images)
        if item.name == name and arch_prefix.arch == node.hardware.arch
    ]
    fix = "Declare it for those nodes, or give it their target."
    if not target_hardware:
        message = f"{subject} needs {name}, which is not installed for its {node.hardware.arch} nodes."
        yield Finding("error", "job-does-not-fit", message, fix)
    elif unchecked_gpus := set(node.hardware.gpus) - {*hardware.gpus for hardware in target_hardware}:
        message = f"{subject} needs {name}, which was not resolved for its GPUs ({', '.join(sorted(unchecked_gpus))})."
        yield Finding("warning", "job-unjudged", message, fix)
