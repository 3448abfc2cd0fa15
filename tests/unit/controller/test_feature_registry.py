"""The registry builds the declaration from the features, and refuses an incomplete registration."""

import pkgutil
import re
from importlib import import_module

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils import _resources
from ansible_collections.gpufleet.stack.plugins.module_utils._core.resource_type import ResourceType
from ansible_collections.gpufleet.stack.plugins.module_utils._resource_types import RESOURCE_TYPES
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.base import BaseConfig
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.feature import Feature
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_registry import (
    FEATURES,
    Declaration,
    build_declaration_type,
    require_registered_packages,
)
from tests.unit.builders import ROOT


class BannerConfig(BaseConfig):
    banner: str = ""


def test_declaration_gets_the_variables_of_a_new_feature():
    feature = Feature(role_name="banner", config_type=BannerConfig, requires_root=True)
    declaration_type = build_declaration_type([*FEATURES, feature])
    assert declaration_type(banner="text").banner == "text"
    assert set(declaration_type.ROOT_VARIABLES) == {"driver", "docker", "gpu", "users", "workspaces", "banner"}


def test_unregistered_feature_package_is_an_error():
    with pytest.raises(ImportError, match="add slurm to FEATURES"):
        require_registered_packages([feature for feature in FEATURES if feature.role_name != "slurm"])


def test_each_variable_belongs_to_exactly_one_feature():
    names = [*BaseConfig.model_fields, *(name for feature in FEATURES for name in feature.variables)]
    assert sorted(names) == sorted(Declaration.model_fields)


def test_each_resource_type_is_registered():
    modules = pkgutil.walk_packages(_resources.__path__, f"{_resources.__name__}.")
    values = [value for module in modules for value in vars(import_module(module.name)).values()]
    assert {value.name for value in values if isinstance(value, ResourceType)} == RESOURCE_TYPES.keys()


def test_site_playbook_includes_the_role_of_each_feature():
    role_names = re.findall(r"name: gpufleet\.stack\.(\w+)", (ROOT / "playbooks/site.yml").read_text())
    assert set(role_names) - {"preflight"} == {each.role_name for each in FEATURES if not each.has_own_playbook}
