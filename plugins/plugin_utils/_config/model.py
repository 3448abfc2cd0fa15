"""Defines the base class of all configuration models.

The docstring below each field is its description in the variable reference, which tools/generate_reference.py writes.
"""

from pydantic import BaseModel, ConfigDict


class ConfigModel(BaseModel):
    """An immutable model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")
