"""These fixtures simulate the server's users, each with an SSH client and an X server."""

import contextlib
import secrets
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

TIMEOUT_SECONDS = 900


@dataclass
class RemoteUser:
    """A RemoteUser connects to the server over SSH with X11 forwarding."""

    name: str
    uid: int
    directory: Path
    environment: dict

    def build_ssh_command(self, script, *options):
        return ["ssh", "-F", self.directory / "config", *options, "Server", script]

    def run_remote_unchecked(self, script, *options):
        return self.run_local(self.build_ssh_command(script, *options))

    def run_remote(self, script, *options):
        """Run `script` in a new non-login SSH session, as editors and scripts do.

        Assert success and return its stdout.
        """
        process = self.run_remote_unchecked(script, *options)
        assert process.returncode == 0, f"{self.name}: {script}\n{process.stdout}{process.stderr}"
        return process.stdout.strip()

    def run_local(self, argv):
        stream_options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(argv, env=self.environment, timeout=TIMEOUT_SECONDS, check=False, **stream_options)

    def upload_file(self, name, text, destination):
        (self.directory / name).write_text(text)
        process = self.run_local(
            ["scp", "-F", self.directory / "config", self.directory / name, f"Server:{destination}"]
        )
        assert process.returncode == 0, process.stderr

    def has_window(self, title):
        return f'"{title}"' in self.run_local(["xwininfo", "-root", "-tree"]).stdout

    @contextlib.contextmanager
    def open_window(self, title, repository_path, program):
        """Run `program` in the container of `repository_path` and wait for a window called `title`."""
        script = f"cd {repository_path} && docker compose exec dev_service {program}"
        with (self.directory / "window.log").open("w+") as log:
            session = subprocess.Popen(
                self.build_ssh_command(script, "-tt"),
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
            try:
                deadline = time.monotonic() + TIMEOUT_SECONDS
                while not self.has_window(title):
                    assert session.poll() is None and time.monotonic() < deadline, Path(log.name).read_text()  # noqa: PT018
                    time.sleep(0.2)
                yield
            finally:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    session.communicate(b"\x03", timeout=10)
                session.kill()
                session.wait()


@contextlib.contextmanager
def _start_remote_user(name, uid, directory, lab):
    """Yield the RemoteUser `name`, with an X server that accepts only clients with its cookie."""
    xauthority_path, cookie = directory / "Xauthority", secrets.token_hex(16)

    def add_cookie(display):
        subprocess.run(["xauth", "-f", xauthority_path, "add", display, ".", cookie], check=True, capture_output=True)

    add_cookie(":0")
    command = ["Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp", "-auth", xauthority_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as x_server:
        try:
            display = f":{x_server.stdout.readline().strip()}"
            add_cookie(display)
            ip_address = lab.run_script("server", "echo $SSH_CONNECTION").stdout.split()[2]
            (directory / "config").write_text(
                f"Host Server\n  HostName {ip_address}\n  User {name}\n  ForwardX11 yes\n  ForwardX11Trusted yes\n"
                f"Host *\nInclude {shlex.quote(str(lab.ssh_config))}\n"
            )
            yield RemoteUser(
                name, uid, directory, {"PATH": "/usr/bin:/bin", "DISPLAY": display, "XAUTHORITY": str(xauthority_path)}
            )
        finally:
            x_server.terminate()


@pytest.fixture(scope="session")
def shared_user(lab, tmp_path_factory):
    with _start_remote_user("user1", 2001, tmp_path_factory.mktemp("user1"), lab) as user:
        yield user


@pytest.fixture(scope="session")
def rootless_user(lab, tmp_path_factory):
    with _start_remote_user("user2", 2002, tmp_path_factory.mktemp("user2"), lab) as user:
        yield user


@pytest.fixture(params=["shared_user", "rootless_user"])
def user(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def run_as_root(fleet):
    return lambda script: fleet.run_as_root("server", script)


@pytest.fixture(scope="session")
def image(lab):
    return f"{lab.variables['lab_registry']}/nvidia/pytorch:25.02-py3"
