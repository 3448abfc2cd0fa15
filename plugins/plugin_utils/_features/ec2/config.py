"""Defines `gpufleet_ec2`: the EC2 instance of a host."""

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field

from ..._compatibility import UnknownGpuError
from ..._compatibility.tables.loader import load_tables
from ..._config import scalars
from ..._config.base import BaseConfig
from ..._config.issues import ValidationIssue
from ..._config.model import ConfigModel
from ..._config.scalars import Alias, OneOrMany, Port, build_pattern_validator


@dataclass(frozen=True)
class AmiSelector:
    """Selects a series of images. Anyone can publish an image under any name, so `name_pattern` requires `owner`."""

    name_pattern: str
    owner: str
    user: str


_CANONICAL_OWNER_ID, _DEBIAN_OWNER_ID = "099720109477", "136693071363"
_AMI_SELECTORS = {
    **{
        f"ubuntu-{release}": AmiSelector(
            f"ubuntu/images/hvm-ssd*/ubuntu-*-{release}-*-server-2*", _CANONICAL_OWNER_ID, "ubuntu"
        )
        for release in ("22.04", "24.04", "26.04")
    },
    **{
        f"debian-{release}": AmiSelector(f"debian-{release}-a??64-2*", _DEBIAN_OWNER_ID, "admin")
        for release in (12, 13)
    },
    "amzn-2023": AmiSelector("al2023-ami-2023.*-kernel-6.1-*", "amazon", "ec2-user"),
}
_MIN_PREFIX_LENGTHS = {4: 8, 6: 16}  # by IP version: the shortest prefix that is allocated to one organisation


def _normalize_cidr(text: str) -> str:
    try:
        interface = ipaddress.ip_interface(text.strip())
    except ValueError as error:
        raise ValueError(f"{text!r} is not an address range. Write it like 198.51.100.0/24.") from error
    if interface.ip != interface.network.network_address:
        raise ValueError(f"{text} could mean the address {interface.ip} or the range {interface.network}. Write one.")
    return str(interface.network)


_Region = Annotated[
    str, build_pattern_validator(r"[a-z]{2,4}(-[a-z]+)+-\d+", "Write it like us-east-1. A zone goes under zone.")
]
_InstanceType = Annotated[
    str, AfterValidator(str.lower), build_pattern_validator(r"[a-z][a-z0-9-]*\.[a-z0-9-]+", "Write it like g6.xlarge.")
]
_ImageName = Annotated[
    str, build_pattern_validator(r"[\w ()\[\]./'@*?-]+", "Give an image's name, with * and ? as needed.")
]
_ImageOwner = Annotated[
    str, build_pattern_validator(r"\d{12}|amazon|self", "Give amazon, self or an account's 12 digits.")
]
_Zone = Annotated[str, build_pattern_validator(r"[a-z][a-z0-9-]+[a-z]", "Write it like us-east-1a.")]
_SubnetId = Annotated[str, build_pattern_validator(r"subnet-[0-9a-f]+", "Give the id, like subnet-0123abcd.")]


class Ec2Settings(ConfigModel):
    """Declares one EC2 instance."""

    name: Alias
    """The deployment's name in the account. Hosts with one name and region share a key pair and a security group."""
    region: _Region
    """The AWS region."""
    type: _InstanceType
    """The instance type. The stack is checked against its GPUs and CPU before anything is launched."""
    allow_from: Annotated[OneOrMany[Annotated[str, AfterValidator(_normalize_cidr)]], Field(min_length=1)]
    """The IP addresses or CIDR ranges that may connect to SSH and `ports`."""
    allow_world: bool = False
    """Permits a range as wide as 0.0.0.0/0 in `allow_from`."""
    ports: OneOrMany[Port] = ()
    """TCP ports to open in addition to SSH."""
    os: scalars.OsName = "ubuntu-24.04"
    """The operating system. Its publisher's newest image is used, unless `image` is set."""
    image: _ImageName | None = None
    """An image name, which may contain the wildcards `*` and `?`. The newest match is used."""
    image_owner: _ImageOwner | None = None
    """The publisher of `image`: `amazon`, `self`, or an account id in quotes."""
    user: scalars.UserName | None = None
    """The image's initial login account. Defaults to the standard one for `os`."""
    disk: Annotated[int, Field(ge=8, le=16384)] = 200
    """The size of the root volume, in GiB."""
    zone: _Zone | None = None
    """The availability zone. Defaults to one that offers the instance type."""
    subnet: _SubnetId | None = None
    """A subnet id. Defaults to the zone's default subnet."""
    public_address: bool = True
    """Assigns the instance a public IP address, and connects to that. Otherwise its private address is used."""
    key_file: scalars.ControllerPath | None = None
    """The private key, which is generated if it is missing. Defaults to `~/.ssh/gpufleet-<name>.pem`."""

    @property
    def ami_selector(self) -> AmiSelector:
        """Return the selector for `os`, overridden by `image`, `image_owner` and `user`."""
        default = _AMI_SELECTORS.get(self.os, AmiSelector("", "", ""))
        return AmiSelector(
            self.image or default.name_pattern, self.image_owner or default.owner, self.user or default.user
        )


class Ec2Config(BaseConfig):
    """Defines the variables of the role ec2."""

    ec2: Ec2Settings | None = None
    """The EC2 instance that `ec2.yml` launches for this host."""


def validate_ec2(config: Ec2Config) -> Iterator[ValidationIssue]:
    """Yield the issues in the EC2 instance of `config`."""
    if not config.ec2:
        return
    for key, message in _validate_ec2_settings(config.ec2):
        yield ValidationIssue(("ec2", key), message)
    if config.hardware.gpus is None:
        try:
            load_tables(config.tables).get_gpu(config.ec2.type)
        except UnknownGpuError as error:
            message = f"{error} For any other, give its gpus and arch in gpufleet_hardware."
            yield ValidationIssue(("ec2", "type"), message)
        except ValueError:
            return  # gpufleet_tables is invalid, which is reported as a separate issue


def _validate_ec2_settings(ec2: Ec2Settings) -> Iterator[tuple[str, str]]:
    for network in map(ipaddress.ip_network, ec2.allow_from):
        if network.prefixlen < _MIN_PREFIX_LENGTHS[network.version] and not ec2.allow_world:
            yield "allow_from", f"{network} allows public access. Give your own range, or set allow_world: true."
    if ec2.image and not ec2.image_owner:
        yield "image", "Anyone can publish an image under this name. Add image_owner."
    if ec2.image and "os" not in ec2.model_fields_set:
        yield "image", "The stack is checked against the image's operating system. Add os, like ubuntu-24.04."
    if not (ec2.ami_selector.name_pattern and ec2.ami_selector.user):
        yield "os", f"Images are known for {', '.join(_AMI_SELECTORS)}. For another, give image, image_owner and user."
    if ec2.zone and ec2.subnet:
        yield "zone", "The subnet determines the zone. Remove one of the two."
