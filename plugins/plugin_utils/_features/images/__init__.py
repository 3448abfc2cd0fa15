"""Installs Apptainer, and container images as modules."""

from ..._feature_api.feature import Feature
from . import apptainer, planner
from .config import ImagesConfig, validate_images

FEATURE = Feature(
    role_name="images",
    config_type=ImagesConfig,
    task_name="Images",
    related_variables=("ngc", "registries"),
    prefix_variables=("images",),
    warning_codes=("apptainer-not-offered",),
    validate_config=validate_images,
    list_requirements=apptainer.list_requirements,
    list_prefix_requirements=planner.list_prefix_requirements,
    list_findings=planner.list_findings,
    plan_prefix=planner.plan_prefix,
)
