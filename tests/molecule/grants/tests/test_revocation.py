"""gpufleet revokes the access that it granted once that is no longer declared, and revokes nothing else."""

import re

import pytest

import gpufleet

PASSWORD_HASH = "$6$gpufleet$Lcv38fcor3zDAsYHJujQ81cgd172bJwGc0iKY8RQ44T30rpptwn7ZzkGODrLw8i5BvLbVySs0McrEarI5nd86/"
INCOMPATIBLE_STACK = {"hardware": {"gpus": ["GTX 1080"], "driver": "470"}, "cuda": {"version": "13.0"}}


def get_changes(result, host="server1"):
    return list(result.hosts[host].changes)


def test_dropped_key_and_group_are_revoked_and_unmanaged_ones_are_kept(checkout, keys, run_as_root):
    kept, dropped, unmanaged = keys
    run_as_root(
        "useradd -m -p '*' -G video dropper && install -d -o dropper ~dropper/.ssh && "
        f"echo '{unmanaged.public_key}' > ~dropper/.ssh/authorized_keys && chown dropper ~dropper/.ssh/authorized_keys"
    )
    checkout.converge(
        users={"name": "dropper", "ssh_keys": [key.public_key for key in keys], "groups": ["ml101", "video"]}
    )
    assert dropped.can_log_in("dropper")

    checkout.write_inventory(users={"name": "dropper", "ssh_keys": kept.public_key})
    expected_changes = [
        "remove 1 undeclared SSH key(s) of dropper",
        "take dropper out of group ml101",
        "record the declared access",
    ]
    assert get_changes(checkout.plan()) == get_changes(checkout.apply(check=True)) == expected_changes
    assert dropped.can_log_in("dropper")
    result = checkout.apply()

    assert get_changes(result) == expected_changes
    assert [key.can_log_in("dropper") for key in keys] == [True, False, True]
    assert run_as_root("id -nG dropper") == "dropper video"
    assert (
        "dropper keeps their undeclared group video, which gpufleet did not grant." in result.hosts["server1"].notices
    )
    assert checkout.list_pending_changes() == []


def test_dropped_users_are_locked_keep_data_and_can_be_restored(checkout, keys, run_as_root):
    run_as_root("useradd -m -p '*' adopted", "server2")
    students = [{"name": f"student{index}", "ssh_keys": keys[0].public_key} for index in range(31)]
    adopted = {"name": "adopted", "ssh_keys": keys[0].public_key, "password_hash": PASSWORD_HASH}
    checkout.converge(["server2"], users=[*students, adopted])
    run_as_root(
        f"echo '{keys[1].public_key}' >> ~student7/.ssh/authorized_keys; echo thesis > ~student7/data", "server2"
    )

    checkout.write_inventory(["server2"], users=[])
    checks = gpufleet.doctor(checkout.inventory, exercise=False).hosts["server2"].checks
    assert any(check.layer == "drift" and "A run would" in check.message for check in checks)
    result = checkout.apply()

    assert result.ok
    assert not any(key.can_log_in(user, "server2") for key in keys[:2] for user in ("student7", "adopted"))
    assert run_as_root("grep -c '^student.*:!.*:1:$' /etc/shadow; cat ~student7/data", "server2") == "31\nthesis"
    assert run_as_root("getent shadow adopted | cut -d: -f2,8", "server2") == "*:"
    assert any("adopted keeps their undeclared account" in notice for notice in result.hosts["server2"].notices)
    assert checkout.list_pending_changes() == []

    checkout.converge(["server2"], users=students[7])
    assert all(key.can_log_in("student7", "server2") for key in keys[:2])


def test_only_granting_site_revokes(checkout, keys, lab, tmp_path):
    user = {"name": "shared_user", "ssh_keys": keys[0].public_key}
    checkout.converge(users=[user, {"name": "own_user", "ssh_keys": keys[0].public_key}])
    sibling = type(checkout)(lab, checkout.directory, "staging.yml")
    sibling.converge(users=user)
    type(checkout)(lab, tmp_path / "other").converge(users=[])
    role_run = checkout.run_playbook({"vars": {"gpufleet_users": []}, "roles": ["gpufleet.stack.users"]})
    assert role_run.returncode == 0, role_run.stdout
    without_variable = checkout.converge(scope="system")
    assert [finding.code for finding in without_variable.hosts["server1"].findings] == ["users-undeclared"]
    assert all(keys[0].can_log_in(name) for name in ("shared_user", "own_user"))

    checkout.converge(users=[])
    assert [keys[0].can_log_in(name) for name in ("shared_user", "own_user")] == [True, False]
    sibling.converge(users=[])
    assert not keys[0].can_log_in("shared_user")


def test_renamed_inventory_keeps_site_identity(checkout, keys, lab):
    checkout.converge(users={"name": "renamed", "ssh_keys": keys[0].public_key})
    checkout.inventory.unlink()
    type(checkout)(lab, checkout.directory, "production.yml").converge(users=[])
    assert not keys[0].can_log_in("renamed")


def test_outdated_checkout_is_refused_until_grants_are_updated(checkout, keys, tmp_path):
    first, second = ({"name": name, "ssh_keys": keys[0].public_key} for name in ("earlier", "later"))
    checkout.converge(users=[first])
    older = checkout.copy_to(tmp_path / "older")
    checkout.converge(users=[first, second])

    for users in ([first], [first, {"name": "diverged"}]):
        result = older.write_inventory(users=users).apply()
        assert (result.status, get_changes(result)) == ("refused", [])
        assert "[checkout-outdated]" in result.errors[0]
    assert keys[0].can_log_in("later")

    assert gpufleet.lock(older.inventory, update=True).status == "refused"
    assert gpufleet.lock(older.inventory, update=["grants"]).ok
    assert older.apply().ok
    assert not keys[0].can_log_in("later")
    assert checkout.apply().status == "refused"


@pytest.mark.parametrize(
    ("name", "variables", "expected_status"),
    [
        ("uid", {"users__more": {"name": "veteran", "uid": 4444}}, "failed"),
        ("stack", INCOMPATIBLE_STACK, "refused"),
        ("file", {"ngc": {}, "prefix": "/etc/passwd/prefix"}, "failed"),
    ],
)
def test_access_is_revoked_despite_other_failures(checkout, keys, name, variables, expected_status):
    locked, dropped = ({"name": f"{kind}_{name}", "ssh_keys": keys[0].public_key} for kind in ("locked", "dropped"))
    checkout.converge(users=[locked, dropped])

    result = checkout.write_inventory(
        users=[locked | {"state": "locked"}, {"name": f"new_{name}"}], **variables
    ).apply()

    assert result.status == expected_status
    assert {f"lock {user['name']}" for user in (locked, dropped)} <= set(get_changes(result))
    assert not any(keys[0].can_log_in(user["name"]) for user in (locked, dropped))
    checkout.converge(users=[locked])
    assert keys[0].can_log_in(locked["name"])


def test_ineffective_revocation_fails_host_and_is_retried(checkout, keys, run_as_root):
    checkout.converge(users={"name": "stubborn", "ssh_keys": keys[0].public_key, "groups": "ml102"})
    run_as_root("ln -s /bin/true /usr/local/sbin/gpasswd")
    try:
        result = checkout.write_inventory(users={"name": "stubborn"}).apply()
    finally:
        run_as_root("rm /usr/local/sbin/gpasswd")
    assert "Could not take stubborn out of group ml102" in result.hosts["server1"].error
    assert not keys[0].can_log_in("stubborn")
    assert "take stubborn out of group ml102" in get_changes(checkout.apply())
    assert checkout.list_pending_changes() == []


def test_connection_user_is_never_locked_out(checkout, keys, run_as_root, lab):
    run_as_root(
        "useradd -m -p '*' -s /bin/bash operator2; echo 'operator2 ALL=NOPASSWD: ALL' > /etc/sudoers.d/operator2"
    )
    checkout.converge(users={"name": "operator2", "ssh_keys": "{{ lab_ssh_public_key }}"})
    result = checkout.write_inventory(users={"name": "operator2"}, ansible_user="operator2").apply()
    assert "Ansible connects as operator2" in result.hosts["server1"].error
    assert lab.run_script("server1", "true", "operator2").returncode == 0


def test_connection_user_keys_rotate_although_plan_is_refused(checkout, keys, run_as_root):
    run_as_root("useradd -m -p '*' -s /bin/bash rotator; echo '%rotators ALL=NOPASSWD: ALL' > /etc/sudoers.d/rotators")

    def write_rotator_inventory(*ssh_keys, groups=("rotators",), revoked=(), **variables):
        ssh_keys = ["{{ lab_ssh_public_key }}", *ssh_keys]
        user = {"name": "rotator", "ssh_keys": ssh_keys, "groups": list(groups), "revoked_ssh_keys": list(revoked)}
        return checkout.write_inventory(users=user, **variables)

    assert write_rotator_inventory(keys[0].public_key).apply().ok
    result = write_rotator_inventory(
        keys[1].public_key, revoked=[keys[0].public_key], ansible_user="rotator", **INCOMPATIBLE_STACK
    ).apply()
    assert (result.status, [key.can_log_in("rotator") for key in keys]) == ("refused", [False, True, False])
    assert write_rotator_inventory(keys[2].public_key, ansible_user="rotator").apply().ok
    assert [key.can_log_in("rotator") for key in keys] == [False, False, True]
    result = write_rotator_inventory(groups=(), ansible_user="rotator").apply()
    assert "Could not take rotator out of group rotators" in result.hosts["server1"].error


def test_absent_account_is_removed_although_tag_is_skipped(checkout, keys, run_as_root):
    checkout.converge(users={"name": "removed", "ssh_keys": keys[0].public_key})
    result = checkout.write_inventory(users={"name": "removed", "state": "absent"}).apply(
        ansible_args=["--skip-tags=docker"]
    )
    assert (result.ok, get_changes(result).count("lock removed")) == (True, 1)
    assert run_as_root("getent passwd removed; cat /home/removed/.ssh/authorized_keys") == ""
    assert checkout.list_pending_changes() == []


def test_grants_of_retired_inventory_are_adopted_by_printed_command(checkout, keys, lab, tmp_path):
    user = {"name": "inherited", "ssh_keys": keys[0].public_key}
    type(checkout)(lab, tmp_path / "retired", "retired.yml").converge(users=user)
    checkout.converge(users=user)
    notices = checkout.converge(users=[]).hosts["server1"].notices
    assert keys[0].can_log_in("inherited")
    assert gpufleet.lock(checkout.inventory, update=re.findall(r"--update (site:\S+)`", notices[0])).ok
    assert checkout.apply().ok
    assert not keys[0].can_log_in("inherited")


def test_registry_key_in_corrupt_file_fails_host(checkout, run_as_root):
    ngc = {"registry": "{{ lab_registry }}"}
    checkout.converge(users={"name": "damaged", "ngc_api_key": "{{ lab_registry_key }}"}, ngc=ngc)
    run_as_root("echo , >> ~damaged/.docker/config.json")
    assert (
        "config.json is damaged"
        in checkout.write_inventory(users={"name": "damaged"}, ngc=ngc).apply().hosts["server1"].error
    )
    run_as_root("sed -i '$d' ~damaged/.docker/config.json")
    assert checkout.apply().ok
    assert run_as_root("grep -c '\"auth\"' ~damaged/.docker/config.json; true") == "0"


def test_key_in_shared_home_is_kept_while_another_host_declares_it(checkout, keys, run_as_root):
    for host in ("server1", "server2"):
        run_as_root("useradd -u 2500 -m -d /shared/roamer -p '*' roamer", host)
    user = {"name": "roamer", "ssh_keys": keys[0].public_key}
    checkout.converge({"server1": {"users": user}})
    checkout.converge({"server1": {"users": user}, "server2": {"users": user}})
    checkout.converge({"server1": {"users": []}, "server2": {"users": user}})
    assert keys[0].can_log_in("roamer", "server2")
    assert checkout.list_pending_changes() == []


def test_dropped_directory_service_entries_are_revoked_after_outage(checkout, keys, run_as_root):
    users = [
        {"directory_group": "gpu-users", "groups": ["ml103"]},
        {"name": "member2", "directory": True, "ssh_keys": keys[0].public_key},
    ]
    checkout.converge(users=users)
    run_as_root("mv /var/lib/extrausers /var/lib/extrausers.down")
    try:
        assert get_changes(checkout.apply()) == []
        result = checkout.converge(users=[])
    finally:
        run_as_root("mv /var/lib/extrausers.down /var/lib/extrausers")
    assert any("member2 keeps their undeclared ssh key" in notice for notice in result.hosts["server1"].notices)
    assert run_as_root("getent group ml103").endswith(":")
    assert checkout.apply().ok
    assert not keys[0].can_log_in("member2")


def test_dropped_registry_key_is_removed_and_unmanaged_one_is_kept(checkout, run_as_root, lab):
    users = [{"name": name, "ngc_api_key": "{{ lab_registry_key }}"} for name in ("puller1", "puller2")]
    checkout.converge(users=users, ngc={"registry": "{{ lab_registry }}"})
    unmanaged_config = f'{{"auths": {{"{lab.variables["lab_registry"]}": {{"auth": "b3duOmtleQ=="}}}}}}'
    run_as_root(f"echo '{unmanaged_config}' > ~puller2/.docker/config.json")

    checkout.converge(users=[{"name": "puller1"}, {"name": "puller2"}], ngc={"registry": "{{ lab_registry }}"})

    assert run_as_root(f"grep -rl -e {lab.variables['lab_registry_key']} -e '\"auth\"' ~puller1 ~puller2") == (
        "/home/puller2/.docker/config.json"
    )
    assert run_as_root("cat ~puller2/.docker/config.json") == unmanaged_config
    assert lab.variables["lab_registry_key"] not in run_as_root("cat /var/lib/gpufleet/*.json")


def test_locking_reports_remaining_access(checkout, run_as_root, lab):
    user = {"name": "leaver", "groups": "sudo", "docker": "group", "ngc_api_key": "{{ lab_registry_key }}"}
    ngc = {"registry": "{{ lab_registry }}"}
    checkout.converge(users=user, ngc=ngc)
    image = f"{lab.variables['lab_registry']}/nvidia/pytorch:25.02-py3"
    run_as_root(f"runuser -l leaver -c 'docker run -d --name training {image} sleep 600'")
    try:
        result = checkout.converge(users=user | {"state": "locked"}, ngc=ngc)
    finally:
        run_as_root("docker rm -f training")
    [notice] = (notice for notice in result.hosts["server1"].notices if notice.startswith("leaver still has"))
    for expected_text in ("training", "groups sudo;", "sudo rules (ALL", lab.variables["lab_registry"]):
        assert expected_text in notice


def test_switch_to_rootless_waits_for_containers_and_dropping_docker_removes_daemon(checkout, run_as_root, lab):
    user = {"name": "mover", "ssh_keys": "{{ lab_ssh_public_key }}", "ngc_api_key": "{{ lab_registry_key }}"}
    ngc = {"registry": "{{ lab_registry }}"}
    checkout.converge(users=user | {"docker": "group"}, ngc=ngc)
    image = f"{lab.variables['lab_registry']}/nvidia/pytorch:25.02-py3"
    assert lab.run_script("server1", f"docker run -d --name experiment {image} sleep 600", "mover").returncode == 0

    result = checkout.converge(users=user | {"docker": "rootless"}, ngc=ngc)
    assert any("mover stays" in notice and "experiment" in notice for notice in result.hosts["server1"].notices)
    assert checkout.list_pending_changes() == []
    assert lab.run_script("server1", "docker rm -f experiment", "mover").stdout == "experiment\n"

    assert checkout.apply().ok
    assert lab.run_script("server1", "id -nG; docker context show", "mover").stdout == "mover\nrootless\n"
    assert "take away the Docker daemon of mover" in get_changes(checkout.converge(users=user, ngc=ngc))
    assert lab.run_script("server1", "docker context show", "mover").stdout == "default\n"
