"""Generates the users' guide from the plan. This package does not import Ansible, and contacts no host."""

from .context import GuideError, build_guide_context
from .renderer import render_guide

__all__ = ["GuideError", "build_guide_context", "render_guide"]
