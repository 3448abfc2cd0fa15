"""These tests cover users' registry credentials: declaration, rotation, rejection, manual entry and removal."""

import os
import pty
import select
import subprocess

import pytest

testinfra_hosts = ["server1"]

CREDENTIAL_FILES = "~/.docker/config.json ~/.config/enroot/.credentials ~/.ngc/config"
DECODE_DOCKER_AUTH_COMMAND = """python3 -c 'import base64, json; auths = json.load(open(".docker/config.json"))["auths"]
print(*(base64.b64decode(each["auth"]).decode() for each in auths.values()))'"""


@pytest.fixture(scope="module")
def new_key(lab):
    with (lab.directory / "registry-keys").open("a") as keys_file:
        keys_file.write("nvapi-the-second-key\n")
    return "nvapi-the-second-key"


def count_credential_files(run_as_user, user, api_key):
    """Return how many of the three credential files of `user` contain `api_key`."""
    return run_as_user(user, f"{DECODE_DOCKER_AUTH_COMMAND}; cat {CREDENTIAL_FILES}", check=False).stdout.count(api_key)


def run_terminal_session(lab, user, *steps):
    """Log in as `user` on a pseudo-terminal and return the output. `steps` are (expected text, response) pairs."""
    master_fd, slave_fd = pty.openpty()
    command = ["ssh", "-F", lab.ssh_config, "-tt", f"{user}@server1"]
    with subprocess.Popen(command, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd) as session:
        os.close(slave_fd)
        output = ""
        try:
            for expected, response in steps:
                start = len(output)
                while expected not in output[start:]:
                    assert select.select([master_fd], [], [], 120)[0], f"no {expected!r} in {output!r}"
                    output += os.read(master_fd, 4096).decode()
                os.write(master_fd, f"{response}\n".encode())
            session.wait(120)
        finally:
            session.kill()
            os.close(master_fd)
    return output


@pytest.mark.parametrize("user", ["user1", "member2"])
def test_declared_key_is_written_to_private_credential_files(run_as_user, lab, user):
    assert count_credential_files(run_as_user, user, lab.variables["lab_registry_key"]) == 3
    assert run_as_user(user, f"stat -c '%U %a' {CREDENTIAL_FILES}").stdout == f"{user} 600\n" * 3


def test_rotation_keeps_other_credentials_and_rejected_key_replaces_nothing(fleet, run_as_user, lab, new_key):
    run_as_user("user1", "echo 'machine example.org login me password mine' >> ~/.config/enroot/.credentials")
    fleet.extra_vars["gpufleet_users__keys"] = [{"name": "user1", "ngc_api_key": new_key}]
    fleet.extra_vars["member2_key"] = "refused"

    result = fleet.apply(limit="server1").hosts["server1"]

    del fleet.extra_vars["member2_key"]
    assert "Could not log member2 in" in result.error
    assert "refuses the key" in result.error
    assert count_credential_files(run_as_user, "member2", lab.variables["lab_registry_key"]) == 3
    assert (
        count_credential_files(run_as_user, "user1", new_key),
        count_credential_files(run_as_user, "user1", lab.variables["lab_registry_key"]),
    ) == (3, 0)
    run_as_user("user1", "grep 'password mine' ~/.config/enroot/.credentials")


def test_user_without_key_is_prompted_once(lab, run_as_user, new_key):
    output = run_terminal_session(lab, "user2", ("API key: ", "mistyped"), ("API key: ", new_key), ("$ ", "exit"))
    assert "refuses the key" in output
    assert "Login succeeded" in output
    assert new_key not in output
    assert count_credential_files(run_as_user, "user2", new_key) == 3

    run_as_user("user2", "ngc-login --logout")
    assert count_credential_files(run_as_user, "user2", new_key) == 0
    assert "API key" not in run_terminal_session(lab, "user2", ("$ ", "exit"))


def test_user_with_key_is_not_prompted(lab):
    assert "API key" not in run_terminal_session(lab, "user1", ("$ ", "exit"))


def test_ngc_login_accepts_bom_and_crlf_on_stdin_and_rejects_argument(run_as_user, new_key):
    process = run_as_user("user2", f"ngc-login {new_key}", check=False)
    assert process.returncode == 2
    assert new_key not in process.stderr
    run_as_user("user2", rf"printf '\xef\xbb\xbf{new_key}\r\n' | ngc-login")
    assert count_credential_files(run_as_user, "user2", new_key) == 3


def test_ngc_logout_removes_credentials(fleet, run_as_user, lab, new_key):
    fleet.extra_vars["gpufleet_users__keys"] += [{"name": "user2", "ngc_logout": True}]
    changes = fleet.apply(limit="server1").hosts["server1"].changes
    assert changes == (f"log user2 out of {lab.variables['lab_registry']}", "record the declared access")
    assert count_credential_files(run_as_user, "user2", new_key) == 0
