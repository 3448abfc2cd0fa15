"""Tests the validation of `gpufleet_registries`, and the credentials that are planned from it."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._utils.oci_client import RegistryCredential
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.host_class import HostClass
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features import ngc, users
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.ngc.config import find_site_credential
from tests.unit.builders import TODAY, build_declaration, build_facts, plan_feature

GHCR = {"registry": "ghcr.io", "username": "lab", "password": "SECRET"}


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"users": "user2"}, "Did you mean user1"),
        ({"registry": "nvcr.io"}, "gpufleet_ngc.api_key"),
        ({"username": "lab:SECRET"}, "no colon"),
    ],
)
def test_validate_registries_rejects_invalid_entry_without_printing_secrets(overrides, expected_message):
    with pytest.raises(DeclarationError, match=expected_message) as error_info:
        build_declaration(registries=GHCR | overrides, users={"name": "user1"})
    assert "SECRET" not in str(error_info.value)


def test_find_site_credential_matches_only_exact_registry():
    config = build_declaration(ngc={"api_key": "SECRET"}, registries=GHCR)
    assert find_site_credential(config, "ghcr.io") == RegistryCredential("ghcr.io", "registries/ghcr.io", "lab")
    assert find_site_credential(config, "nvcr.io") == RegistryCredential("nvcr.io", "site", "$oauthtoken")
    assert find_site_credential(config, "nvcr.io.example.org") is None


def test_plan_removes_shared_credential_from_locked_user_and_contains_no_secret():
    declaration = build_declaration(
        users=[{"name": "user1", "password_hash": f"$6$SECRET${'a' * 30}"}, {"name": "user2", "state": "locked"}],
        registries=GHCR | {"users": ["user1", "user2"]},
        ngc={},
        network={"proxy": "http://site:SECRET@proxy:3128"},
    )
    host_class, facts = HostClass(declaration, None, TODAY), build_facts(is_root=True)
    specs = plan_feature(users.FEATURE, host_class, facts) | plan_feature(ngc.FEATURE, host_class, facts)
    secret_ids = [(credential.user, credential.secret_id) for credential in specs["logins"]]
    assert secret_ids == [("user1", "registries/ghcr.io"), ("user2", "")]
    assert "SECRET" not in repr(specs)
