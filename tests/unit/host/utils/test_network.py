"""The proxy variables that NetworkSettings derives."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._utils.network import NetworkSettings

PROXY = "http://proxy.example.org:3128"


def test_get_proxy_variables_sets_both_cases_and_exempts_loopback():
    exempt_hosts = "localhost,127.0.0.1,.example.org"
    assert NetworkSettings(PROXY, (".example.org",)).get_proxy_variables() == {
        **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), PROXY),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), exempt_hosts),
    }


def test_get_proxy_variables_is_empty_without_proxy():
    assert NetworkSettings(no_proxy=(".example.org",)).get_proxy_variables() == {}


def test_get_persistent_proxy_variables_omits_controller_tunnel():
    assert NetworkSettings(PROXY).get_persistent_proxy_variables()["https_proxy"] == PROXY
    assert NetworkSettings(PROXY, through_controller=True).get_persistent_proxy_variables() == {}


@pytest.mark.parametrize(
    ("proxy", "is_shared", "expected"),
    [(PROXY, False, False), ("http://user1:password@proxy", False, True), ("http://user1:password@proxy", True, False)],
)
def test_has_private_proxy_requires_unshared_credentials(proxy, is_shared, expected):
    assert NetworkSettings(proxy, share_proxy_password=is_shared).has_private_proxy is expected
