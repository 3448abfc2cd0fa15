"""The context and the proxy in a user's Docker client configuration."""

import json

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.docker import client
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.homes import UserHome
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.json_settings import read_json_settings
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.network import NetworkSettings

PRIVATE_PROXY = "http://site:SECRET@proxy.example.org:3128"
PROXIES = {"httpProxy": "http://proxy.example.org:3128"}


@pytest.fixture
def home(tmp_path):
    return UserHome("user1", 2001, 2001, tmp_path)


def configure_client(home, proxies, is_rootless):
    """Apply the client changes in `home`, and return the new configuration, or None if there was no change."""
    for change in (changes := list(client.plan_client_changes("", proxies, is_rootless, home))):
        change.apply()
    return json.loads((home.path / ".docker/config.json").read_text()) if changes else None


def test_client_keeps_credentials_and_gets_current_site_proxy(home):
    (home.path / ".docker").mkdir()
    (home.path / ".docker/config.json").write_text('{"auths": {"a": {}}}')
    expected = {"auths": {"a": {}}, "currentContext": "rootless", "proxies": {"default": PROXIES}}
    assert (configure_client(home, PROXIES, True), configure_client(home, PROXIES, True)) == (expected, None)
    assert configure_client(home, {"httpProxy": "http://new"}, True)["proxies"]["default"] == {
        "httpProxy": "http://new"
    }


def test_client_keeps_user_defined_proxy_and_context(home):
    (home.path / ".docker").mkdir()
    user_config = {"currentContext": "remote", "proxies": {"default": {"httpProxy": "http://custom"}}}
    (home.path / ".docker/config.json").write_text(json.dumps(user_config))
    assert configure_client(home, PROXIES, True) == user_config


def test_build_client_proxies_includes_credentials_only_if_shared():
    assert client.build_client_proxies(NetworkSettings(PRIVATE_PROXY)) == {}
    network = NetworkSettings(PRIVATE_PROXY, share_proxy_password=True)
    assert client.build_client_proxies(network)["httpProxy"] == PRIVATE_PROXY


@pytest.mark.parametrize(
    ("user_edit", "expected"),
    [({}, {}), ({"noProxy": "custom"}, {"proxies": {"default": {"noProxy": "custom"}}})],
)
def test_remove_proxy_keeps_only_the_users_values(home, user_edit, expected):
    config = configure_client(home, {"httpProxy": PRIVATE_PROXY}, False)
    config["proxies"]["default"] |= user_edit
    (home.path / ".docker/config.json").write_text(json.dumps(config | {"auths": {}}))
    client.remove_proxy(home, PRIVATE_PROXY)
    assert read_json_settings(home.path / ".docker/config.json") == expected | {"auths": {}}


def test_build_client_proxies_omits_controller_tunnel():
    assert client.build_client_proxies(NetworkSettings("http://127.0.0.1:4000", through_controller=True)) == {}


def test_plan_client_changes_rejects_invalid_proxies_section(home):
    (home.path / ".docker").mkdir()
    (home.path / ".docker/config.json").write_text('{"proxies": []}')
    with pytest.raises(HostError, match="`proxies` must be an object"):
        configure_client(home, PROXIES, False)
