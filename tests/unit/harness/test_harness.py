"""These tests cover the parts of the harness that do not need root."""

from ipaddress import IPv4Network

import pytest

from tests.harness import HarnessError, HostSpec, remove_lab
from tests.harness.fingerprint import compute_file_fingerprints
from tests.harness.network import SUBNET_POOLS, find_free_subnet


def test_host_spec_parse_and_from_platform_agree():
    expected = HostSpec("gpu1", "debian-12", ("a", "b"), ("10de:1db4",), cloud_kernel=True)
    platform = {"name": "gpu1", "os": "debian-12", "groups": ["a", "b"], "gpus": ["10de:1db4"], "cloud_kernel": True}
    assert HostSpec.parse("gpu1:debian-12,group=a,gpu=10de:1db4,group=b,cloud_kernel") == expected
    assert HostSpec.from_platform(platform) == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("node1", "Use debian-12 or debian-13"),
        ("../up:debian-13", "Invalid host name"),
        ("node1:debian-13,gpu=V100", "not a PCI id"),
        ("node1:debian-13,ram=4", "unknown option 'ram=4'"),
    ],
)
def test_host_spec_parse_rejects_invalid_text(text, expected_message):
    with pytest.raises(HarnessError, match=expected_message):
        HostSpec.parse(text)


def test_remove_lab_rejects_path_as_name():
    with pytest.raises(HarnessError, match="Invalid lab name"):
        remove_lab("selftest/absent")


@pytest.mark.parametrize(
    ("used_networks", "expected"),
    [
        (["0.0.0.0/1", "128.0.0.0/1"], "10.213.0.0/24"),
        (["10.213.0.0/24", "10.213.1.53/32"], "10.213.2.0/24"),
        (["10.0.0.0/8"], "198.18.0.0/24"),
    ],
)
def test_find_free_subnet_avoids_used_networks(used_networks, expected):
    assert find_free_subnet(map(IPv4Network, used_networks)) == IPv4Network(expected)


def test_find_free_subnet_fails_if_all_pools_are_used():
    with pytest.raises(HarnessError, match="routes cover all"):
        find_free_subnet(SUBNET_POOLS)


@pytest.mark.parametrize(
    ("written_path", "expected_paths"),
    [
        ("upper/etc/hostname", {"/etc/hostname"}),
        ("upper/opt/stack/file", {"/opt", "/opt/stack", "/opt/stack/file"}),
        ("home/admin", {"/home/admin"}),
        ("upper/var/log/journal/system.journal", set()),
        ("upper/root/.ansible/tmp/module.py", set()),
        ("upper/usr/lib/python3.13/json/__pycache__/tool.pyc", set()),
    ],
)
def test_fingerprints_detect_changes_except_login_side_effects(tmp_path, written_path, expected_paths):
    (tmp_path / "upper/etc").mkdir(parents=True)
    (tmp_path / "upper/etc/hostname").write_text("node1")
    before = compute_file_fingerprints(tmp_path)
    (tmp_path / written_path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / written_path).write_text("something else")
    assert {path for path, _ in before.items() ^ compute_file_fingerprints(tmp_path).items()} == expected_paths
