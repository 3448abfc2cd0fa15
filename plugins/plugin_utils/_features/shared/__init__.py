"""Verifies a prefix that another host writes. The planner derives its resource from those of the writer."""

from ..._feature_api.feature import Feature
from .config import SharedPrefixConfig

FEATURE = Feature(
    role_name="shared",
    config_type=SharedPrefixConfig,
    task_name="Shared prefix",
    related_variables=("shared",),
)
