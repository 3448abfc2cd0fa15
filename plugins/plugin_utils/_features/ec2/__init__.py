"""Declares EC2 instances. The package `_ec2` launches them."""

from ..._feature_api.feature import Feature
from .config import Ec2Config, validate_ec2

FEATURE = Feature(
    role_name="ec2",
    config_type=Ec2Config,
    has_own_playbook=True,
    validate_config=validate_ec2,
)
