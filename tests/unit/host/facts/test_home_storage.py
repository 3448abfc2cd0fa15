"""The classification of home directories from the mount table."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import home_storage

ROOT_MOUNT = "20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"


@pytest.mark.parametrize(
    ("mount_line", "exports", "expected"),
    [
        ("", [], "local"),
        ("21 20 8:2 / /users rw - xfs /dev/sda2 rw", [], "local"),
        ("21 20 8:1 /data/users /users rw - ext4 /dev/sda1 rw", [], "local"),
        ("21 20 0:30 /@home /users rw - btrfs /dev/sda2 rw", [], "local"),
        ("21 20 0:50 / /users2 rw - nfs4 server:/home rw", [], "local"),
        ("21 20 0:50 / /users rw shared:2 - nfs4 server:/home rw", [], "network"),
        ("21 20 0:50 / /users rw - autofs auto.home rw", [], "network"),
        ("21 20 0:50 / /users/user1 rw - lustre server:/home rw", [], "network"),
        ("", ["/users"], "exported"),
        ("", ["/srv"], "local"),
        ("21 20 8:1 /users /export/users rw - ext4 /dev/sda1 rw", ["/export/users"], "exported"),
        ("21 20 8:9 /srv/home /users rw - ext4 /dev/sdb1 rw", [], "bind:/srv/home"),
    ],
)
def test_classify_storage_uses_innermost_mount(mount_line, exports, expected):
    mounts = home_storage.parse_mounts(ROOT_MOUNT + mount_line)
    assert home_storage.classify_storage("/users/user1", mounts, exports) == expected


def test_classify_storage_follows_symlink_into_network_mount(tmp_path):
    (tmp_path / "home").symlink_to("nfs/home")
    mounts = home_storage.parse_mounts(f"{ROOT_MOUNT}21 20 0:50 / {tmp_path}/nfs rw - nfs server:/ rw")
    assert home_storage.classify_storage(f"{tmp_path}/home/user1", mounts, []) == "network"


@pytest.mark.parametrize(
    "storage", [{"a": "exported", "b": "exported", "c": "network"}, {"a": "bind:/a", "b": "bind:/b", "c": ""}]
)
def test_find_unshared_hosts_lists_hosts_with_different_sources(storage):
    assert home_storage.find_unshared_hosts(storage) == ["a", "b"]


def test_classify_homes_covers_regular_users_and_default_home(fake_host):
    fake_host.add_user("daemon", 1, home="/usr/sbin")
    fake_host.add_user("nobody", 65534, home="/nonexistent")
    fake_host.add_user("user1", 2001, home="/nfs/user1")
    fake_host.add_user("user2", 2002, home="/data/user2")
    mountinfo = ROOT_MOUNT + "21 20 0:50 / /nfs rw - nfs4 server:/home rw\n"
    fake_host.write_files({"/proc/self/mountinfo": mountinfo, "/var/lib/nfs/etab": "/home\t10.0.0.0/8(rw,sync)\n"})
    assert home_storage.classify_homes() == {"user1": "network", "user2": "local", "": "exported"}
