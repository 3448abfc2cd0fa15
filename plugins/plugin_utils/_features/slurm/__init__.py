"""Installs and configures a managed Slurm cluster."""

from ..._feature_api.feature import Feature
from . import checks, planner
from .config import SlurmConfig, validate_slurm

FEATURE = Feature(
    role_name="slurm",
    config_type=SlurmConfig,
    task_name="Slurm",
    warning_codes=("slurm-homes-not-shared", "slurm-releases"),
    validate_config=validate_slurm,
    list_findings=checks.list_findings,
    plan_resources=planner.plan_resources,
)
