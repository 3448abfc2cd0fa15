"""A revoked key is removed wherever sshd reads it, and a declared key that sshd would refuse is reported."""

import pytest


@pytest.mark.parametrize(
    ("user", "script"),
    [
        ("second_file", "cp ~/.ssh/authorized_keys ~/.ssh/authorized_keys2"),
        ("read_only", "chmod 400 ~/.ssh/authorized_keys; chmod 500 ~/.ssh"),
        ("linked", "mv ~/.ssh/authorized_keys ~/keys; ln -s ../keys ~/.ssh/authorized_keys"),
    ],
)
def test_revoked_key_is_removed_from_home(checkout, keys, run_as_root, user, script):
    checkout.converge(users={"name": user, "ssh_keys": [key.public_key for key in keys[:2]]})
    run_as_root(f"runuser -l {user} -c '{script}'")
    checkout.converge(users={"name": user, "ssh_keys": keys[0].public_key, "revoked_ssh_keys": keys[1].public_key})
    assert [key.can_log_in(user) for key in keys[:2]] == [True, False]
    assert checkout.list_pending_changes() == []


def test_revoked_key_is_removed_from_central_key_file(checkout, keys, run_as_root, configure_sshd):
    configure_sshd("Match User central\n  AuthorizedKeysFile /etc/ssh/keys/%u")
    run_as_root(
        "useradd -m -p '*' central; mkdir /etc/ssh/keys; "
        f"printf '%s\\n' '{keys[0].public_key}' '{keys[1].public_key}' | "
        "install -o central -m 600 /dev/stdin /etc/ssh/keys/central"
    )
    checkout.converge(users={"name": "central", "revoked_ssh_keys": keys[1].public_key})
    assert [key.can_log_in("central") for key in keys[:2]] == [True, False]


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("AuthorizedKeysFile .ssh/authorized_keys /etc/ssh/common_keys", "is shared by all users"),
        ("AuthorizedKeysCommand /usr/bin/cat /etc/ssh/common_keys\nAuthorizedKeysCommandUser nobody", "still returns"),
    ],
)
def test_key_that_cannot_be_revoked_fails_host(checkout, keys, run_as_root, configure_sshd, setting, expected_message):
    configure_sshd(setting)
    run_as_root(f"echo '{keys[0].public_key}' > /etc/ssh/common_keys")
    assert keys[0].can_log_in("veteran")
    result = checkout.write_inventory(users={"name": "veteran", "revoked_ssh_keys": keys[0].public_key}).apply()
    assert expected_message in result.hosts["server1"].error


@pytest.mark.parametrize("setting", ["AllowGroups root sudo", "AllowUsers root admin", "DenyUsers barred*"])
def test_sshd_setting_that_refuses_user_is_finding(checkout, keys, configure_sshd, setting):
    configure_sshd(setting)
    checkout.write_inventory(users={"name": "barred", "ssh_keys": keys[0].public_key})
    for result in (checkout.plan(), checkout.apply()):
        [finding] = result.hosts["server1"].findings[-1:]
        assert (result.hosts["server1"].verdict, finding.code) == ("warns", "ssh-login-refused")
        assert setting in finding.message
    assert not keys[0].can_log_in("barred")


def test_joining_allowed_group_resolves_finding(checkout, keys, configure_sshd):
    configure_sshd("AllowGroups root ssh-users")
    result = checkout.converge(users={"name": "allowed", "ssh_keys": keys[0].public_key, "groups": "ssh-users"})
    assert "ssh-login-refused" not in [finding.code for finding in result.hosts["server1"].findings]
    assert keys[0].can_log_in("allowed")


@pytest.mark.parametrize("host_name", ["server1", "server2"])
def test_symlink_loop_affects_only_its_user(checkout, keys, run_as_root, host_name):
    run_as_root("useradd -m looped; runuser -l looped -c 'mkdir .ssh; ln -s authorized_keys .ssh/'", host_name)
    users = [{"name": name, "ssh_keys": keys[0].public_key} for name in ("looped", "unaffected")]
    result = checkout.converge([host_name], users=users)
    assert [notice for notice in result.hosts[host_name].notices if "SSH keys of looped" in notice]
    assert keys[0].can_log_in("unaffected", host_name)
