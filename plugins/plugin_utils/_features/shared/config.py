"""Defines the variables that the role shared reads."""

from ..._config.base import BaseConfig


class SharedPrefixConfig(BaseConfig):
    """The role has no variable of its own."""
