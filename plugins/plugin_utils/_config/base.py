"""Defines the variables that belong to no single feature."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, ConfigDict, Field, ValidationInfo

from .._compatibility import PROBLEM_CODES
from .._findings import PLAN_WARNING_CODES
from . import scalars
from .hardware import HardwareConfig
from .issues import format_suggestion
from .model import ConfigModel
from .network import NetworkConfig
from .scalars import OneOrMany
from .targets import SharedPrefixSettings, TargetConfig

VARIABLE_PREFIX = "gpufleet_"


def _validate_finding_code(code: str, info: ValidationInfo) -> str:
    known_codes = PROBLEM_CODES | PLAN_WARNING_CODES | (info.context or {}).get("warning_codes", set())
    if code not in known_codes:
        raise ValueError(f"No finding has the code {code!r}. {format_suggestion(code, known_codes)}")
    return code


class BaseConfig(ConfigModel):
    """The base of each feature's configuration. In an inventory, each field's name starts with `gpufleet_`."""

    model_config = ConfigDict(defer_build=True)  # only the registry's Declaration validates

    PREFIX_VARIABLES: ClassVar[tuple[str, ...]] = ()
    """The `prefix_variables` of all features. The registry sets it."""
    ROOT_VARIABLES: ClassVar[tuple[str, ...]] = ()
    """The variables of all features that have `requires_root`. The registry sets it."""

    scope: Literal["system", "user"] = "system"
    """The installation scope. `user` does not need root and writes only below the prefix."""
    prefix: scalars.Prefix | None = None
    """The installation directory, without spaces. Defaults to `/opt/gpufleet`, or `~/gpufleet` in user scope."""
    shared: SharedPrefixSettings | None = None
    """Declares that several hosts mount the prefix. It may be root-squashed, or read-only on most of them."""
    scratch: scalars.HostPath | None = None
    """The directory for unpacking images and compiling: below the prefix by default. Created like /tmp if missing."""
    network: NetworkConfig = NetworkConfig()
    """The proxy, CA certificates and mirrors."""
    hardware: HardwareConfig = HardwareConfig()
    """Hardware that cannot be probed: for offline plans, and for machine images that are built without their GPU."""
    targets: OneOrMany[TargetConfig] = ()
    """Other machine types for which this host installs software."""
    lock_dir: scalars.ControllerPath | None = None
    """The directory of the lock files. Defaults to `locks/` beside the inventory."""
    lock_mode: Literal["auto", "frozen"] = "auto"
    """With `frozen`, a missing or stale lock is an error, and no lock file is written."""
    accept: OneOrMany[Annotated[str, AfterValidator(_validate_finding_code)]] = ()
    """The codes of the findings to downgrade to notes."""
    tables: dict[str, OneOrMany[dict[str, str]]] = Field(default={})
    """Rows that extend or override the compatibility tables, by table name."""

    @property
    def requires_native_prefix(self) -> bool:
        """Return whether the host needs `<prefix>/<arch>` for its own architecture even if it is empty."""
        return False

    def list_selectable_architectures(self) -> set[str]:
        """Return the architectures for which the declaration has a selector module."""
        return set()
