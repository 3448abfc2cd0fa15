"""Installs NVIDIA's driver and DCGM. The planner selects the driver across hosts, in a separate stage."""

from collections.abc import Iterator

from ..._feature_api.contexts import HostClassContext
from ..._feature_api.feature import Feature
from ..._findings import Finding
from . import planner, selection
from .config import DriverConfig


def _list_findings(context: HostClassContext[DriverConfig]) -> Iterator[Finding]:
    yield from context.host_class.driver.findings
    yield from selection.check_fabric_manager(context.host_class)


FEATURE = Feature(
    role_name="driver",
    config_type=DriverConfig,
    task_name="Driver",
    requires_root=True,
    warning_codes=("driver-differs", "driver-missing", "fabric-manager-missing"),
    list_findings=_list_findings,
    plan_resources=planner.plan_resources,
)
