"""Argument specs that are derived from dataclasses."""

from dataclasses import dataclass, field
from typing import Literal

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.argument_spec import (
    build_argument_spec,
    build_option_spec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.serialization import (
    Mode,
    Secret,
    SecretId,
    store_as,
)

STRING = {"type": "str", "no_log": False}


@pytest.mark.parametrize(
    ("value_type", "expected"),
    [
        (str, STRING),
        (SecretId, STRING),
        (Secret, {"type": "str", "no_log": True}),
        (int | None, {"type": "int", "no_log": False}),
        (Mode, {"type": "raw"}),
        (Literal["apt", "dnf"], {**STRING, "choices": ["apt", "dnf"]}),
        (tuple[Secret, ...], {"type": "list", "elements": "str", "no_log": True}),
        (dict[str, str], {"type": "dict", "no_log": False}),
        (dict[str, Secret], {"type": "dict", "no_log": True}),
    ],
)
def test_build_option_spec_maps_type(value_type, expected):
    assert build_option_spec(value_type) == expected


def test_build_argument_spec_derives_keys_and_defaults():
    @dataclass(frozen=True)
    class SampleSpec:
        path: str = field(metadata=store_as("dest"))
        mode: Mode = 0o640
        force: bool = False
        owner: str = ""
        groups: tuple[str, ...] = ("users",)
        labels: dict[str, str] = field(default_factory=dict)

    options = build_argument_spec(SampleSpec)
    assert [key for key, option in options.items() if option["required"]] == ["dest"]
    defaults = {key: option["default"] for key, option in options.items() if "default" in option}
    assert defaults == {"mode": "0640", "force": False, "groups": ["users"]}
    assert build_option_spec(tuple[SampleSpec, ...]) == {"type": "list", "elements": "dict", "options": options}
