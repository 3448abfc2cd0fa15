"""These tests cover the ids, home directories and state records of accounts."""

import re

import yaml

import gpufleet

PASSWORD_HASH = "$6$gpufleet$Lcv38fcor3zDAsYHJujQ81cgd172bJwGc0iKY8RQ44T30rpptwn7ZzkGODrLw8i5BvLbVySs0McrEarI5nd86/"


def test_group_has_one_gid_on_all_hosts(checkout, run_as_root):
    checkout.converge({"server1": {"users": {"name": "helper", "groups": "helpdesk"}}, "server2": {}})
    hosts = {"server1": {"users__login": {"name": "helper", "groups": "helpdesk"}}, "server2": {}}
    checkout.converge(hosts, users={"name": "learner", "groups": "ml201"})
    assert len({run_as_root("getent group ml201", host) for host in hosts}) == 1


def test_gid_mismatch_is_error_with_working_fix(checkout, run_as_root):
    run_as_root("groupadd --gid 881 ml202; install -d -g ml202 /srv/ml202")
    run_as_root("groupadd --gid 882 ml202; install -d -g ml202 /srv/ml202", "server2")
    result = checkout.write_inventory(["server1", "server2"], users={"name": "learner2", "groups": "ml202"}).apply()
    assert result.status == "refused"
    [finding] = (finding for finding in result.hosts["server2"].findings if finding.code == "gid-mismatch")

    run_as_root(" && ".join(re.findall("`(.+?)`", finding.fix)).replace("DIRECTORY", "/srv/ml202"), "server2")

    assert checkout.apply().ok
    assert run_as_root("stat -c '%g %G' /srv/ml202", "server2") == "881 ml202"


def test_records_survive_prefix_change(checkout, keys, run_as_root):
    users = [{"name": "chooser", "password_hash": PASSWORD_HASH}, {"name": "paused", "ssh_keys": keys[0].public_key}]
    checkout.converge(users=users)
    checkout.converge(users=[users[0], users[1] | {"state": "locked"}])
    shadow_entry = run_as_root("echo chooser:their-own | chpasswd; getent shadow chooser")

    checkout.converge(users=users, prefix="/srv/other")

    assert run_as_root("getent shadow chooser") == shadow_entry
    assert keys[0].can_log_in("paused")


def test_adoption_keeps_account_locked(checkout, keys, run_as_root, tmp_path):
    run_as_root("useradd -m -p '*' -s /bin/bash former", "server2")
    checkout.converge(["server2"], users={"name": "former", "state": "absent"})

    assert gpufleet.init(tmp_path / "adopted", inventory=checkout.inventory, hosts=["server2"]).ok
    [variables_file] = (tmp_path / "adopted/group_vars").iterdir()
    states = {user["name"]: user.get("state") for user in yaml.safe_load(variables_file.read_text())["gpufleet_users"]}
    result = gpufleet.apply(tmp_path / "adopted/hosts.yml")

    assert (result.ok, states["former"]) == (True, "locked")
    assert not [change for change in result.hosts["server2"].changes if "lock" in change]


def test_account_with_placeholder_home_gets_no_home(checkout, keys, run_as_root):
    run_as_root("useradd --home-dir /nonexistent --no-create-home homeless")
    user = {"name": "homeless", "ssh_keys": keys[0].public_key, "ngc_api_key": "{{ lab_registry_key }}"}
    result = checkout.converge(users=user, ngc={"registry": "{{ lab_registry }}"})
    assert run_as_root("ls -d /nonexistent 2>/dev/null || true") == ""
    assert len([notice for notice in result.hosts["server1"].notices if "/nonexistent" in notice]) == 2
    assert checkout.list_pending_changes() == []


def test_full_home_file_system_fails_host_with_one_message(checkout, keys, run_as_root):
    run_as_root("mount -t tmpfs -o size=16k,mode=755 full /home; cat /dev/zero > /home/filler; true")
    try:
        result = checkout.write_inventory(users={"name": "crowded", "ssh_keys": keys[0].public_key}).apply()
    finally:
        run_as_root("umount /home")
    assert result.hosts["server1"].error == (
        "Could not create the home of crowded: the file system of /home/crowded is full. "
        "Free some space, and run again."
    )
    assert checkout.apply().ok
    assert keys[0].can_log_in("crowded")


def test_module_revokes_access_despite_uid_conflict_and_rejects_unknown_state(checkout, keys):
    checkout.converge(users={"name": "direct", "ssh_keys": keys[0].public_key})

    def run_module(*accounts):
        arguments = {"site": {"prefix": "/opt/gpufleet"}, "accounts": list(accounts)}
        return checkout.run_playbook({"tasks": [{"gpufleet.stack.accounts": arguments}]})

    assert "must be one of: present, locked, absent" in run_module({"name": "direct", "state": "Present"}).stdout
    assert keys[0].can_log_in("direct")
    assert (
        "never changes a uid"
        in run_module({"name": "veteran", "uid": 4444}, {"name": "direct", "state": "locked"}).stdout
    )
    assert not keys[0].can_log_in("direct")
