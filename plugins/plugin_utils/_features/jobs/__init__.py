"""Installs sbatch scripts, and the commands for a cluster's users."""

from ..._feature_api.feature import Feature
from . import checks, commands, nodeset, planner
from .config import JobsConfig, validate_jobs

FEATURE = Feature(
    role_name="jobs",
    config_type=JobsConfig,
    task_name="Job scripts and users' commands",
    related_variables=("slurm",),
    prefix_variables=("jobs", "slurm_tools"),
    warning_codes=("job-unjudged", "job-without-gpus"),
    validate_config=validate_jobs,
    list_prefix_requirements=nodeset.list_prefix_requirements,
    list_findings=checks.list_findings,
    plan_resources=commands.plan_resources,
    plan_prefix=planner.plan_prefix,
    list_usage_hints=commands.list_usage_hints,
)
