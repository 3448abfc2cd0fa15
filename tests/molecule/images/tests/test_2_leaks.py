"""Marker secrets from Vault and from a lookup must not leak at maximum verbosity, whether or not they are valid."""

import base64
import contextlib
import json
import os
import secrets
import subprocess
import threading
from pathlib import Path

import ansible_runner
import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

import gpufleet
from tests.molecule._shared import runs

testinfra_hosts = ["login1"]

SITE_PLAYBOOK = Path(__file__).parents[4] / "site.yml"
WATCH_PROGRAM = """
import pathlib, select, sys
seen = set()
while not select.select([sys.stdin], [], [], 0.02)[0]:
    for path in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
        try:
            seen.add(path.read_bytes())
        except OSError:
            pass
sys.stdout.buffer.write(b"\\n".join(seen))
"""


def list_encodings(secret):
    """Return `secret` in plain text, and in base64 at each of the three offsets that it can have in a longer text."""
    return [secret, *(base64.b64encode(b"." * offset + secret.encode()).decode()[4:-4] for offset in range(3))]


def iter_descendant_pids(pid):
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in (task / "children").read_text().split():
                yield child
                yield from iter_descendant_pids(child)


def read_file_contents(*directories):
    file_contents = set()
    for directory in directories:
        for parent, _, names in os.walk(directory):
            for name in names:
                with contextlib.suppress(OSError):
                    if (path := Path(parent, name)).is_file():
                        file_contents.add(path.read_bytes())
    return file_contents


@contextlib.contextmanager
def sample_transient_data(lab, captures, directory):
    """Sample the command lines on the controller and the writer, and the API's temporary files in `directory`.

    The samples are stored in `captures` when the context exits.
    """
    command = ["ssh", "-F", lab.ssh_config, "root@login1", "python3 /root/watch.py"]
    lab.run_script("login1", f"cat > /root/watch.py <<'END'{WATCH_PROGRAM}END")
    arguments, files, stop = set(), set(), threading.Event()

    def collect_samples():
        while not stop.wait(0.05):
            for pid in iter_descendant_pids(os.getpid()):
                with contextlib.suppress(OSError):
                    arguments.add(Path(f"/proc/{pid}/cmdline").read_bytes())
            files.update(read_file_contents(*directory.glob("gpufleet-*")))

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as remote_watcher:
        (thread := threading.Thread(target=collect_samples)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            captures["argv on the host"] = remote_watcher.communicate()[0]
    captures |= {"argv on the controller": b"\n".join(arguments), "the API's directory": b"\n".join(files)}


@pytest.mark.parametrize("is_key_valid", [True, False], ids=["success", "failure"])
def test_secrets_never_leak(lab, fleet, tmp_path, monkeypatch, is_key_valid):
    site_key, user_key, password = (f"nvapi-{secrets.token_hex(16)}" for _ in range(3))
    password_hash = f"$6$marker${password}"
    if is_key_valid:
        with (lab.directory / "registry-keys").open("a") as keys_file:
            keys_file.write(f"{site_key}\n{user_key}\n")
    vault = VaultLib([("default", VaultSecret(b"open"))])
    (tmp_path / "vault.yml").write_bytes(vault.encrypt(json.dumps({"site_key": site_key, "hash": password_hash})))
    (tmp_path / "password").write_text("open")
    (tmp_path / "own.key").write_text(f"{user_key}\r\n", encoding="utf-8-sig")
    lookup_template = f"{{{{ lookup('file', '{tmp_path}/own.key') }}}}"
    variables = {
        "gpufleet_network__short": {"ca_bundle": f"{lab.directory}/ca.pem"},  # syslog drops a line with the full bundle
        "gpufleet_ngc__marked": {"api_key": "{{ site_key }}"},
        "gpufleet_users__marked": {"name": "user1", "ngc_api_key": lookup_template, "password_hash": "{{ hash }}"},
    }
    (tmp_path / "declared.json").write_text(json.dumps(variables))
    (artifact_directory := tmp_path / "kept").mkdir()
    settings = {
        "ANSIBLE_CACHE_PLUGIN": "jsonfile",
        "ANSIBLE_CACHE_PLUGIN_CONNECTION": f"{artifact_directory}/facts",
        "ANSIBLE_LOG_PATH": f"{artifact_directory}/ansible.log",
        "ANSIBLE_DISPLAY_ARGS_TO_STDOUT": "true",
        "ANSIBLE_INJECT_INVOCATION": "true",
        "GPUFLEET_TEST_STEP": "rerun",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    options = ["-vvv", "--diff", f"--vault-password-file={tmp_path}/password"]
    options += [f"--extra-vars=@{tmp_path}/{name}" for name in ("vault.yml", "declared.json")]
    inventory = runs.get_ephemeral_directory() / "inventory"
    fleet.run_as_root("login1", "rm -f /shared/sw/*/images/*.sif")

    captures = {}
    with sample_transient_data(lab, captures, tmp_path):
        # Run as AWX does, and keep the artifacts. Then run the role ngc, which a failed pull would skip.
        cmdline = " ".join([*options, f"--inventory={inventory}", "--limit=login1", "--skip-tags=ngc"])
        runner = ansible_runner.run(
            private_data_dir=str(artifact_directory), playbook=str(SITE_PLAYBOOK), cmdline=cmdline, quiet=True
        )
        result = gpufleet.apply(inventory, limit="login1", ansible_args=[*options, "--tags=ngc"])

    captures |= {
        "output, log, fact cache and artifacts": b"\n".join(read_file_contents(artifact_directory)),
        "the result": repr(result).encode(),
        "the locks": b"\n".join(read_file_contents(runs.get_ephemeral_directory() / "locks")),
        "the journal": fleet.run_as_root("login1", "journalctl --all --output=verbose").encode(),
    }
    assert (runner.rc == 0, result.ok) == (is_key_valid, is_key_valid)
    for source, expected_text in {
        "output, log, fact cache and artifacts": "pull image tensorflow",
        "the result": "log user1 in",
        "the journal": "Invoked with logins=",
        "argv on the host": "docker://",
        "argv on the controller": "ansible-playbook",
        "the API's directory": "preflight_report",
    }.items():
        assert expected_text.encode() in captures[source], f"{source} was not captured"
    markers = [encoding for secret in (site_key, user_key, password) for encoding in list_encodings(secret)]
    assert [source for source, text in captures.items() if any(encoding.encode() in text for encoding in markers)] == []
    patterns = " ".join(f"-e {encoding}" for encoding in list_encodings(site_key))
    assert (
        fleet.run_as_root(
            "login1", f"grep -rlF {patterns} /etc /home /root /tmp /var/tmp /var/lib/gpufleet /shared/sw/state; :"
        )
        == ""
    )
