"""A fake host with the programs and services that the resource types for users depend on."""

import grp
import os
import pwd
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.credentials import credential_files
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.credentials import (
    resource as credentials_resource,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users import homes, selection
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import docker_api
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError

SSHD_INCLUDE = "Include /etc/ssh/sshd_config.d/*.conf\n"
SSHD_DEFAULTS = {
    "x11forwarding": "no",
    "pubkeyauthentication": "yes",
    "authorizedkeysfile": ".ssh/authorized_keys .ssh/authorized_keys2",
}
_PROCESS_CACHES = (homes._get_group_ids, selection._get_primary_members_by_gid, credential_files._has_singularity)


class UserHost:
    """Extends a FakeHost with shadow-utils, logind, sshd, a directory service, Docker's API and a registry."""

    def __init__(self, fake_host, monkeypatch):
        self._fake_host = fake_host
        self.directory_users, self.directory_groups = {}, {}
        self.docker_responses = {"/containers/json": []}  # by the path of the GET request
        self.verified_secrets, self.rejected_secrets = [], set()
        self.write_files(
            {
                "/etc/skel/.bashrc": "# bashrc\n",
                "/etc/ssh/sshd_config": SSHD_INCLUDE,
                "/proc/self/mounts": "/dev/sda1 / ext4 rw,relatime 0 0\n",
            }
        )
        os.makedirs("/home")
        for pattern, response in {
            "useradd": self._run_useradd,
            "useradd --defaults": "GROUP=100\nHOME=/home\nINACTIVE=-1\nEXPIRE=\nSHELL=/bin/sh\nSKEL=/etc/skel\n",
            "groupadd": lambda argv, _: self.add_group(argv[-1], int(_parse_options(argv).get("gid", 999))),
            "userdel": _run_userdel,
            "usermod": _run_usermod,
            "chpasswd --encrypted": _run_chpasswd,
            "gpasswd": _run_gpasswd,
            "loginctl disable-linger": lambda argv, _: Path("/var/lib/systemd/linger", argv[-1]).unlink(
                missing_ok=True
            ),
            "loginctl terminate-user": _terminate_user,
            "sshd -T": _dump_sshd_settings,
            "sshd -t": "",
            "systemctl try-reload-or-restart": "",
        }.items():
            self.add_command(pattern, response)
        monkeypatch.setattr(pwd, "getpwnam", partial(_find_entry, self.directory_users, pwd.getpwnam))
        monkeypatch.setattr(grp, "getgrnam", partial(_find_entry, self.directory_groups, grp.getgrnam))
        monkeypatch.setattr(docker_api, "query_daemon", self.docker_responses.get)
        monkeypatch.setattr(docker_api, "stream_post_request", lambda *_: pytest.fail("Unexpected POST to Docker."))
        monkeypatch.setattr(credentials_resource, "RegistryClient", partial(FakeRegistryClient, self))

    def __getattr__(self, name):
        return getattr(self._fake_host, name)

    def start_run(self, **settings):
        """Start a run with no notices, failures or commands. `settings` replace fields of the HostSettings."""
        self._fake_host.context = HostContext(replace(self.context.settings, **settings))
        self.commands.clear()

    def apply_until_converged(self, resource_type, spec):
        """Apply `spec` in a new run, assert that a second plan is empty, and return the summaries of the changes."""
        self.start_run()
        summaries = self.apply_changes(resource_type, spec)
        assert [change.summary for change in resource_type.plan_changes(HostContext(self.context.settings), spec)] == []
        return summaries

    def add_directory_user(self, name, uid, *, has_home=True):
        """Add an account that NSS resolves but that is not in /etc/passwd."""
        self.directory_users[name] = pwd.struct_passwd((name, "*", uid, uid, "", f"/home/{name}", "/bin/bash"))
        if has_home:
            os.mkdir(f"/home/{name}")
            os.chown(f"/home/{name}", uid, uid)

    def add_directory_group(self, name, gid, members=()):
        """Add a group that NSS resolves but that is not in /etc/group."""
        self.directory_groups[name] = grp.struct_group((name, "*", gid, list(members)))

    def write_home_files(self, user, files):
        """Create `files`, whose paths are relative to the home of `user`, as that user."""
        with (home := homes.find_home(user)).switch_to_user():
            self.write_files({home.path / name: content for name, content in files.items()})

    def add_process(self, pid, name, uid, *, gids=(), argv=()):
        """Add the /proc entry of a process."""
        ids, groups = "\t".join([str(uid)] * 4), " ".join(map(str, gids))
        status = f"Name:\t{name}\nUid:\t{ids}\nGid:\t{ids}\nGroups:\t{groups} \nNSpid:\t{pid}\n"
        command_line = "".join(f"{word}\0" for word in argv or [name])
        self.write_files(
            {f"/proc/{pid}/status": status, f"/proc/{pid}/comm": f"{name}\n", f"/proc/{pid}/cmdline": command_line}
        )
        os.chown(f"/proc/{pid}", uid, uid)

    def _run_useradd(self, argv, _stdin):
        name, options = argv[-1], _parse_options(argv)
        uid = int(options.get("uid") or max(999, *(user.pw_uid for user in pwd.getpwall())) + 1)
        if "user-group" in options:
            self.add_group(name, uid)
        gid = 100 if "no-user-group" in options else grp.getgrnam(options.get("gid", name)).gr_gid
        _write_row("/etc/passwd", name, [name, "x", str(uid), str(gid), "", f"/home/{name}", options["shell"]])
        _write_row("/etc/shadow", name, [name, options["password"], "20000", "0", "99999", "7", "", "", ""])


class FakeRegistryClient:
    """Logs each secret that is verified, and rejects those in `UserHost.rejected_secrets`."""

    def __init__(self, host, _registry, _network, secret, _username):
        self._host, self._secret = host, secret

    def verify_credentials(self):
        self._host.verified_secrets.append(self._secret)
        if self._secret in self._host.rejected_secrets:
            raise HostError("401 Unauthorized")


@pytest.fixture
def host(fake_host):
    """Return a UserHost. Its patches are undone before those of `fake_host`, which they wrap."""
    _clear_process_caches()
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield UserHost(fake_host, monkeypatch)
    _clear_process_caches()


def read_shadow_fields(user):
    """Return the password hash and the expiry date of `user`."""
    row = _read_table("/etc/shadow")[user]
    return row[1], row[7]


def get_owner_and_mode(path):
    """Return the uid and the permission bits of `path`."""
    return os.stat(path).st_uid, os.stat(path).st_mode & 0o777


def _clear_process_caches():
    for function in _PROCESS_CACHES:
        function.cache_clear()


def _find_entry(directory_entries, find_local_entry, name):
    return directory_entries.get(name) or find_local_entry(name)


def _parse_options(argv):
    return dict(word[2:].partition("=")[::2] for word in argv if word.startswith("--"))


def _read_table(path):
    return {line.partition(":")[0]: line.split(":") for line in Path(path).read_text().splitlines()}


def _write_row(path, name, row):
    """Replace the row of `name` in the account database `path`. A `row` of None deletes it."""
    rows = (_read_table(path) | {name: row}).values()
    Path(path).write_text("".join(":".join(fields) + "\n" for fields in rows if fields))


def _run_usermod(argv, _stdin):
    row, options = _read_table("/etc/shadow")[argv[-1]], _parse_options(argv)
    if "lock" in options or "unlock" in options:
        row[1] = ("!" if "lock" in options else "") + row[1].removeprefix("!")
    row[1], row[7] = options.get("password", row[1]), options.get("expiredate", row[7])
    _write_row("/etc/shadow", argv[-1], row)


def _run_chpasswd(_argv, stdin):
    user, password_hash = stdin.removesuffix("\n").split(":")
    _run_usermod([f"--password={password_hash}", user], None)


def _run_userdel(argv, _stdin):
    for path in ("/etc/passwd", "/etc/shadow", "/etc/group"):
        _write_row(path, argv[-1], None)


def _run_gpasswd(argv, _stdin):
    _, action, user, group = argv
    row = _read_table("/etc/group")[group]
    members = [name for name in row[3].split(",") if name not in ("", user)] + ([user] if action == "--add" else [])
    _write_row("/etc/group", group, [*row[:3], ",".join(members)])


def _terminate_user(argv, _stdin):
    Path("/run/systemd/users", str(pwd.getpwnam(argv[-1]).pw_uid)).unlink(missing_ok=True)


def _dump_sshd_settings(_argv, _stdin):
    """Return the output of `sshd -T`: the first value of a keyword wins, except that the access lists accumulate."""
    drop_ins = "".join(path.read_text() for path in sorted(Path("/etc/ssh/sshd_config.d").glob("*.conf")))
    text = Path("/etc/ssh/sshd_config").read_text().replace(SSHD_INCLUDE, drop_ins).partition("Match ")[0]
    settings, lines = {}, []
    for keyword, value in re.findall(r"(?m)^[ \t]*(\w+)[ =]+([^#\n]*)", text):
        if keyword.startswith(("Allow", "Deny")):
            lines += [f"{keyword.lower()} {pattern}" for pattern in value.split()]
        else:
            settings.setdefault(keyword.lower(), value.strip(' "'))
    return "\n".join([*(f"{keyword} {value}" for keyword, value in (SSHD_DEFAULTS | settings).items()), *lines, ""])
