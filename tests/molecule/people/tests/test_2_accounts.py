"""These tests cover local accounts from creation to removal, and accounts in a directory service."""

import subprocess

import pytest

testinfra_hosts = ["server1"]

# This interpreter keeps uid 0 but drops root's file capabilities, as on an NFS export with root_squash.
ROOT_SQUASH_WRAPPER = """#!/bin/sh
without=-dac_override,-dac_read_search,-chown,-fowner
exec setpriv --groups shadow --inh-caps $without --bounding-set $without /usr/bin/python3 "$@"
"""


@pytest.fixture
def run_as_root(fleet, hostname):
    return lambda script: fleet.run_as_root(hostname, script)


@pytest.fixture
def apply_users(fleet):
    """Return a function that applies the additional entries `users` and `variables` to server1, for one run only."""

    def apply_entries(*users, **variables):
        previous_extra_vars = dict(fleet.extra_vars)
        fleet.extra_vars |= {"gpufleet_users__test": list(users), **variables}
        try:
            return fleet.apply(limit="server1").hosts["server1"]
        finally:
            fleet.extra_vars = previous_extra_vars

    return apply_entries


def test_uids_match_across_hosts_and_existing_uid_is_adopted(fleet):
    server1_ids, server2_ids = (fleet.run_as_root(host, "id user1; id user2; id veteran") for host in fleet.lab.hosts)
    assert server1_ids == server2_ids
    assert "uid=1234(veteran)" in server2_ids


def test_initial_password_works_and_user_change_is_kept(run_as_user, run_as_root, apply_users):
    run_as_user("user2", "echo first-password | su user1 -c true")
    run_as_root("echo user1:their-own | chpasswd")
    assert apply_users().changes == ()
    run_as_user("user2", "echo their-own | su user1 -c true")


def test_directory_service_group_is_configured_without_creating_accounts(run_as_root):
    assert run_as_root("getent group render").split(":")[3] == "member1,member2,named,primary"
    assert run_as_root("grep -c -e ^member -e ^named -e ^primary /etc/passwd || true") == "0"


def test_directory_service_outage_changes_nothing(run_as_root, apply_users):
    run_as_root("mv /var/lib/extrausers /var/lib/extrausers.down")
    try:
        result = apply_users()
    finally:
        run_as_root("mv /var/lib/extrausers.down /var/lib/extrausers")
    assert (result.error, result.changes) == (None, ())
    assert all(any(name in notice for notice in result.notices) for name in ("gpu-users", "member2", "named"))


def test_locking_disables_keys_passwords_sessions_and_services(fleet, run_as_user, run_as_root, apply_users):
    run_as_user("user1", "echo results > data")
    run_as_root("loginctl enable-linger user1; sed -i s/member1,// /var/lib/extrausers/group")
    command = ["ssh", "-F", fleet.lab.ssh_config, "user1@server1", "echo in; sleep 900"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as session:
        try:
            assert session.stdout.readline() == b"in\n"
            result = apply_users({"name": "user1", "state": "locked"}, {"name": "member2", "state": "locked"})
            assert session.wait(60)
        finally:
            session.kill()

    assert result.error is None
    assert run_as_user("user1", "true", check=False).returncode
    assert run_as_user("member2", "true", check=False).returncode
    assert run_as_user("user2", "echo their-own | su user1 -c true", check=False).returncode
    assert run_as_root("ls /var/lib/systemd/linger; cat /home/user1/data") == "results"
    # member1 left the directory service's group
    assert run_as_root("getent group render").split(":")[3] == "named,primary"


def test_unlocking_restores_access(run_as_user, apply_users):
    assert {"unlock user1", "unlock member2"} <= set(apply_users().changes)
    assert run_as_user("user1", "cat data").stdout == "results\n"
    run_as_user("member2", "echo their-own | su user1 -c true")


def test_manually_locked_password_stays_locked(run_as_root, run_as_user, apply_users):
    run_as_root("passwd --lock user1")
    assert "lock user1" in apply_users({"name": "user1", "state": "locked"}).changes
    assert "unlock user1" in apply_users().changes
    assert run_as_user("user1", "cat data").stdout == "results\n"
    assert run_as_root("passwd -S user1 | cut -d' ' -f2; passwd --quiet --unlock user1") == "L"


def test_removal_keeps_home_and_deletes_only_managed_accounts(run_as_root, run_as_user, apply_users):
    uid = run_as_root("id -u user1")
    absent_users = ({"name": "user1", "state": "absent"}, {"name": "veteran", "state": "absent"})
    assert apply_users(*absent_users).error is None
    assert (
        run_as_root("getent passwd user1; passwd -S veteran | cut -d' ' -f2; stat -c %u /home/user1/data")
        == f"L\n{uid}"
    )
    assert apply_users(*absent_users).changes == ()

    assert apply_users().error is None
    assert run_as_user("user1", "cat data").stdout == "results\n"


def test_homes_are_written_under_root_squash(run_as_root, run_as_user, lab, apply_users):
    run_as_root(f"cat > /usr/local/bin/squashed <<'END'\n{ROOT_SQUASH_WRAPPER}END\nchmod +x /usr/local/bin/squashed")
    run_as_root("chown nobody /home; chmod 1777 /home; rm -r /home/user1/.ngc")
    new_user = {"name": "user3", "ssh_keys": "{{ lab_ssh_public_key }}", "ngc_api_key": "{{ lab_registry_key }}"}

    result = apply_users(new_user, ansible_python_interpreter="/usr/local/bin/squashed")

    assert (result.error, result.notices) == (None, ())
    assert lab.run_script("server1", """squashed -c 'import os; os.listdir("/home/user3")'""").returncode
    assert run_as_user("user3", "find ~ ! -user user3; stat -c %a ~; ls ~/.ngc").stdout == "700\nconfig\n"
    run_as_user("user1", "test -f ~/.ngc/config")


def test_home_below_group_only_directory_is_written(run_as_root, run_as_user, apply_users):
    run_as_root(
        "groupadd project && install -d -g project -m 750 /project && useradd -m -b /project -G project -p '*' guest"
    )
    assert apply_users({"name": "guest", "ssh_keys": "{{ lab_ssh_public_key }}"}).notices == ()
    assert run_as_user("guest", "pwd").stdout == "/project/guest\n"


def test_home_owned_by_another_uid_blocks_account_creation(run_as_root, apply_users):
    run_as_root("install -d -o 7001 /home/stranger")
    assert "belongs to uid 7001" in apply_users({"name": "stranger"}).error
    assert run_as_root("getent passwd stranger || true") == ""
