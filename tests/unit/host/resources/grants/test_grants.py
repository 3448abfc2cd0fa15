"""Access that gpufleet granted is revoked when it is no longer declared. Other access is preserved."""

import grp
import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.accounts.resource import ACCOUNTS
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.credentials.resource import (
    LOGINS,
    RegistryCredentialSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.docker.users import (
    DOCKER_USERS,
    DockerUsersSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.grants.resource import GRANTS, GrantSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.account_spec import AccountSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.selection import UserSelector
from tests.unit.host.fake_host import PREFIX
from tests.unit.host.resources.user_host import get_owner_and_mode, read_shadow_fields

KEY1, KEY2 = "ssh-ed25519 AAAAkey1", "ssh-ed25519 AAAAkey2"
KEY_FILE = "/home/user1/.ssh/authorized_keys"
RECORD_PATH = "/var/lib/gpufleet/grants.json"
RECORD_CHANGE = "record the declared access"
SITE_ID = "first:/srv/first.yml"
USER1 = AccountSpec("user1")
NGC_CREDENTIAL = RegistryCredentialSpec("user1", "nvcr.io", "token")
GHCR_CREDENTIAL = RegistryCredentialSpec("user1", "ghcr.io", "token", "user1", is_ngc=False)
ROOTLESS = DockerUsersSpec(rootless=UserSelector(users=("user1",)))


@pytest.fixture(autouse=True)
def _set_secrets(host):
    host.start_run(secrets={"password": "$6$salt$hash", "token": "registry-token"})


def build_spec(*accounts, **fields):
    """Return the GrantSpec that declares `accounts`. Its digest depends on the declared access."""
    defaults = {"site_id": SITE_ID, "revision": "1", "digest": repr((accounts, fields))}
    return GrantSpec(PREFIX, accounts=accounts, **defaults | fields)


def apply_site(host, *accounts, **fields):
    """Apply `grants` and then the resource types that add access. Return the summaries and notices of `grants`."""
    spec = build_spec(*accounts, **fields)
    host.start_run()
    summaries, notices = host.apply_changes(GRANTS, spec), list(host.context.notices)
    host.apply_changes(ACCOUNTS, spec.accounts)
    host.apply_changes(LOGINS, spec.registry_credentials)
    host.apply_changes(DOCKER_USERS, spec.docker_users)
    assert host.plan_changes(GRANTS, spec) == []
    return summaries, notices


@pytest.mark.parametrize(
    ("account", "fields", "expected"),
    [
        (replace(USER1, ssh_keys=(KEY1, KEY2)), {}, "remove 2 undeclared SSH key(s) of user1"),
        (replace(USER1, groups=("lab",)), {}, "take user1 out of group lab"),
        (replace(USER1, secret_id="password"), {}, "remove the undeclared password of user1"),
        (USER1, {"registry_credentials": (NGC_CREDENTIAL,)}, "log user1 out of nvcr.io"),
        (USER1, {"registry_credentials": (GHCR_CREDENTIAL,)}, "log user1 out of ghcr.io"),
        (USER1, {"docker_users": ROOTLESS}, "take away the Docker daemon of user1"),
    ],
)
def test_undeclared_managed_grant_is_revoked(host, account, fields, expected):
    assert apply_site(host, account, declares_registries=True, **fields) == ([RECORD_CHANGE], [])
    assert apply_site(host, USER1, declares_registries=True) == ([expected, RECORD_CHANGE], [])
    assert json.loads(Path(RECORD_PATH).read_text())["sites"] == {SITE_ID: [["account", "user1", ""]]}


def test_undeclared_user_loses_all_access_but_keeps_home(host):
    account = replace(USER1, ssh_keys=(KEY1,), groups=("lab",), secret_id="password")
    apply_site(host, account, registry_credentials=(NGC_CREDENTIAL,))
    assert "registry-token" not in Path(RECORD_PATH).read_text()
    assert get_owner_and_mode(RECORD_PATH) == (0, 0o600)
    apply_site(host)
    assert read_shadow_fields("user1") == ("!*", "1")
    assert (Path(KEY_FILE).read_text(), grp.getgrnam("lab").gr_mem) == ("", [])
    assert "registry-token" not in Path("/home/user1/.ngc/config").read_text()


def test_preexisting_access_is_reported_and_preserved(host):
    host.add_user("user1", 2001)
    host.add_group("lab", 3000, ["user1"])
    host.write_home_files("user1", {".ssh/authorized_keys": f"{KEY1}\n"})
    apply_site(host, replace(USER1, ssh_keys=(KEY1, KEY2), groups=("lab",)))
    summaries, notices = apply_site(host)
    assert summaries == ["remove 1 undeclared SSH key(s) of user1", RECORD_CHANGE]
    assert Path(KEY_FILE).read_text() == f"{KEY1}\n"
    assert [notice.partition(". ")[0] for notice in notices] == [
        "user1 keeps their undeclared account, which gpufleet did not create",
        "user1 keeps their undeclared group lab, which gpufleet did not grant.",
        "user1 keeps their undeclared ssh key, which gpufleet did not grant.",
    ]


def test_adoption_of_existing_account_changes_nothing(host):
    host.add_user("user1", 2001)
    host.add_group("lab", 3000, ["user1"])
    assert host.plan_changes(GRANTS, build_spec(replace(USER1, groups=("lab",)))) == []


def test_failed_run_records_no_new_grant(host):
    assert host.plan_changes(GRANTS, build_spec(USER1, revocations_only=True)) == []


def test_grant_of_other_inventory_is_preserved(host):
    apply_site(host, USER1)
    apply_site(host, USER1, site_id="second:/srv/second.yml")
    summaries, [notice] = apply_site(host)
    assert summaries == [RECORD_CHANGE]
    assert "another inventory, /srv/second.yml, declares it" in notice
    assert apply_site(host, site_id="second:/srv/second.yml")[0] == ["lock user1", RECORD_CHANGE]


@pytest.mark.parametrize(
    ("fields", "is_locked"),
    [
        ({"site_id": ""}, False),
        ({"site_id": "first:/srv/renamed.yml"}, False),
        ({"site_id": "first:/srv/renamed.yml", "former_site_ids": (SITE_ID,)}, True),
    ],
)
def test_only_same_inventory_revokes_grant(host, fields, is_locked):
    apply_site(host, USER1)
    assert ("lock user1" in apply_site(host, **fields)[0]) == is_locked


def test_locked_account_keeps_its_grants(host):
    account = replace(USER1, ssh_keys=(KEY1,), groups=("lab",))
    apply_site(host, account, registry_credentials=(NGC_CREDENTIAL,))
    assert apply_site(host, replace(account, state="locked"))[0] == ["lock user1", RECORD_CHANGE]


def test_registry_credential_stays_without_registries_variable(host):
    apply_site(host, USER1, registry_credentials=(GHCR_CREDENTIAL,))
    summaries, [notice] = apply_site(host, USER1)
    assert summaries == [RECORD_CHANGE]
    assert notice.startswith("gpufleet_registries is not set")


def test_credential_that_user_replaced_is_preserved(host):
    apply_site(host, USER1, registry_credentials=(NGC_CREDENTIAL,))
    host.write_home_files("user1", {".ngc/config": "[CURRENT]\napikey = personal-key\n"})
    apply_site(host, USER1)
    assert "personal-key" in Path("/home/user1/.ngc/config").read_text()
    assert json.loads(Path("/home/user1/.docker/config.json").read_text())["auths"] == {}


def test_revocation_is_deferred_while_home_is_unavailable(host):
    host.add_directory_user("user1", 3001)
    account = replace(USER1, kind="directory")
    apply_site(host, replace(account, ssh_keys=(KEY1,)))
    os.rename("/home/user1", "/home/unmounted")
    summaries, [notice] = apply_site(host, account)
    assert summaries == [RECORD_CHANGE]
    assert "home cannot be read" in notice
    os.rename("/home/unmounted", "/home/user1")
    assert apply_site(host, account)[0] == ["remove 1 undeclared SSH key(s) of user1", RECORD_CHANGE]


def test_undeclared_directory_group_loses_derived_memberships(host):
    host.add_directory_user("user1", 3001)
    host.add_directory_group("lab", 5000, ["user1"])
    apply_site(host, AccountSpec("lab", kind="directory_group", groups=("docker",)))
    assert apply_site(host)[0] == ["take user1 out of group docker", RECORD_CHANGE]


def test_connection_user_gets_new_key_before_old_one_is_removed(host):
    apply_site(host, replace(USER1, ssh_keys=(KEY1,)))
    os.environ["SUDO_USER"] = "user1"
    host.apply_changes(GRANTS, build_spec(replace(USER1, ssh_keys=(KEY2,))))
    assert Path(KEY_FILE).read_text() == f"{KEY2}\n"


def test_connection_user_keeps_last_key_and_password(host):
    apply_site(host, replace(USER1, ssh_keys=(KEY1,), secret_id="password"))
    os.environ["SUDO_USER"] = "user1"
    host.apply_changes(GRANTS, build_spec(USER1))
    assert (Path(KEY_FILE).read_text(), read_shadow_fields("user1")[0]) == (f"{KEY1}\n", "$6$salt$hash")
    assert ["would lock it out" in failure for failure in host.context.failures] == [True, True]


def test_legacy_host_adopts_declared_grants_and_reports_other_accounts(host):
    host.add_user("user1", 2001)
    host.add_user("user2", 2002)
    host.add_group("lab", 3000, ["user1"])
    host.write_files({f"{PREFIX}/state/accounts.json": '{"format": 1, "made": ["user1", "user2"]}'})
    summaries, [notice] = apply_site(host, replace(USER1, groups=("lab",)))
    assert summaries == [RECORD_CHANGE, f"move this host's records from {PREFIX}/state to /var/lib/gpufleet"]
    assert notice.startswith("gpufleet created the undeclared account user2")
    assert apply_site(host, USER1)[0] == ["take user1 out of group lab", RECORD_CHANGE]
