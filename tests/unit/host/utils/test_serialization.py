"""Conversion between frozen dataclasses and JSON values."""

import json
from dataclasses import dataclass, field

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.serialization import (
    Mode,
    Secret,
    SecretId,
    deserialize,
    find_values,
    serialize,
    serialize_fields,
    store_as,
)


@dataclass(frozen=True)
class SampleCredential:
    secret_id: SecretId = field(metadata=store_as("key"))
    username: str = "user1"


@dataclass(frozen=True)
class SampleSpec:
    path: str
    mode: Mode = 0o644
    retry_count: int = field(default=3, metadata=store_as("retries"))
    is_enabled: bool = True
    password: Secret = ""
    primary: SampleCredential | None = None
    fallbacks: tuple[SampleCredential, ...] = ()
    by_registry: dict[str, SampleCredential] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    layouts: tuple[tuple[str, ...], ...] | None = None


SPEC = SampleSpec(
    "/file",
    0o600,
    0,
    False,
    "password",
    SampleCredential("a"),
    (SampleCredential("b", "user2"), SampleCredential("")),
    {"registry": SampleCredential("c")},
    {"key": "value"},
    (("1g.5gb",), ()),
)
SERIALIZED_SPEC = {
    "path": "/file",
    "mode": 0o600,
    "retries": 0,
    "is_enabled": False,
    "password": "password",
    "primary": {"key": "a", "username": "user1"},
    "fallbacks": [{"key": "b", "username": "user2"}, {"key": "", "username": "user1"}],
    "by_registry": {"registry": {"key": "c", "username": "user1"}},
    "labels": {"key": "value"},
    "layouts": [["1g.5gb"], []],
}


def test_serialize_uses_stored_keys_and_lists():
    assert serialize(SPEC) == SERIALIZED_SPEC


def test_serialize_fields_does_not_convert_values():
    fields = serialize_fields(SPEC)
    assert list(fields) == list(SERIALIZED_SPEC)
    assert fields["fallbacks"] is SPEC.fallbacks


@pytest.mark.parametrize("spec", [SPEC, SampleSpec("/file"), SampleSpec("", mode=0, layouts=())])
def test_deserialize_inverts_serialize_through_json(spec):
    assert deserialize(SampleSpec, json.loads(json.dumps(serialize(spec)))) == spec


def test_deserialize_accepts_top_level_tuple():
    assert deserialize(tuple[SampleCredential, ...], [{"key": "a"}]) == (SampleCredential("a"),)


def test_deserialize_uses_default_for_none():
    """Ansible passes None for each option that the task omits."""
    assert deserialize(SampleSpec, dict.fromkeys(SERIALIZED_SPEC) | {"path": "/file"}) == SampleSpec("/file")


def test_deserialize_parses_mode_relative_to_path(tmp_path):
    (tmp_path / "file").touch(0o600)
    assert deserialize(SampleSpec, {"mode": "g+r", "path": str(tmp_path / "file")}).mode == 0o640


@pytest.mark.parametrize(
    ("values", "error_type", "expected_message"),
    [
        ({"path": "/file", "mode": "9"}, HostError, "Invalid mode '9' for /file"),
        ({"path": "/file", "retry_count": 1}, KeyError, "retry_count"),
        ({"retries": 1}, TypeError, "'path'"),
    ],
)
def test_deserialize_rejects_invalid_values(values, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message):
        deserialize(SampleSpec, values)


@pytest.mark.parametrize(
    ("target_type", "expected"),
    [
        (SecretId, ["a", "b"]),  # neither the empty id nor the label that is named "key"
        (Secret, ["password"]),
        (SampleCredential, [SERIALIZED_SPEC["primary"], *SERIALIZED_SPEC["fallbacks"]]),
    ],
)
def test_find_values_selects_by_declared_type(target_type, expected):
    assert list(find_values(target_type, SampleSpec, SERIALIZED_SPEC | {"by_registry": {}})) == expected


@pytest.mark.parametrize(
    "value", [None, "text", ["a"], {"primary": "a"}, {"fallbacks": {"key": "a"}}, {"fallbacks": ["a", None]}]
)
def test_find_values_skips_malformed_values(value):
    assert list(find_values(SecretId, SampleSpec, value)) == []
