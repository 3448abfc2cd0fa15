"""Configures MIG layouts, power limits and the CDI spec."""

from ..._feature_api.feature import Feature
from . import planner
from .config import GpuConfig

FEATURE = Feature(
    role_name="gpu",
    config_type=GpuConfig,
    task_name="GPU settings",
    requires_root=True,
    plan_resources=planner.plan_resources,
)
