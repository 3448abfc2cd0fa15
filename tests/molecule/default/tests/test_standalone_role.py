"""This test uses a role in a custom playbook that does not enable pipelining."""

import subprocess

import yaml

from tests.molecule._shared import runs

testinfra_hosts = ["server1"]

REMOTE_TMP = "/root/standalone-tmp"


def test_role_sends_keys_without_writing_module_files(host, tmp_path):
    host.check_output(r"sed -i 's/\bauth\b/x/' /home/user1/.docker/config.json")  # keeps the proxy settings
    variables = {"ansible_pipelining": False, "ansible_remote_tmp": REMOTE_TMP}
    play = {"hosts": "server1", "gather_facts": False, "vars": variables, "roles": ["gpufleet.stack.ngc"]}
    (tmp_path / "play.yml").write_text(yaml.safe_dump([play]))
    argv = ["ansible-playbook", "--inventory", runs.get_ephemeral_directory() / "inventory", tmp_path / "play.yml"]

    subprocess.run(argv, stdin=subprocess.DEVNULL, check=True)

    assert host.file("/home/user1/.docker/config.json").contains('"auth":')
    assert not host.file(REMOTE_TMP).exists  # Ansible creates it for the first file, and never removes it
