"""Declares the users' guide and SSH access. The package `_guide` renders them."""

from ..._feature_api.feature import Feature
from . import ssh_routes
from .config import GuideConfig

FEATURE = Feature(
    role_name="guide",
    config_type=GuideConfig,
    has_own_playbook=True,
    list_findings=ssh_routes.list_findings,
)
