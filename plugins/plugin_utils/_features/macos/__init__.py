"""Installs CUDA on a legacy Mac. The planner runs it instead of all Linux features."""

from ..._feature_api.feature import Feature
from .config import MacosConfig, validate_macos

FEATURE = Feature(
    role_name="macos",
    config_type=MacosConfig,
    task_name="Legacy macOS",
    validate_config=validate_macos,
)
