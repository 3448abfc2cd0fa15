"""Records the declared access, and revokes what is no longer declared. The planner runs it as a separate stage."""

from ..._feature_api.feature import Feature
from .config import GrantsConfig

FEATURE = Feature(
    role_name="grants",
    config_type=GrantsConfig,
    related_variables=("users", "registries"),
    warning_codes=("grants-of-other-inventory",),
)
