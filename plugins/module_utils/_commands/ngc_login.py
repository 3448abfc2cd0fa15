"""The command `ngc-login`, with which users store their own NGC API keys."""

from __future__ import annotations

import argparse
import getpass
import os
import sys
from contextlib import suppress
from pathlib import Path

from .._resources.credentials import credential_files
from .._resources.credentials.credential_files import CredentialEntry
from .._utils import filesystem
from .._utils.errors import HostError, RecoverableError
from .._utils.network import NetworkSettings
from .._utils.oci_client import RegistryClient

PROMPT_MARKER_PATH = ".local/state/gpufleet/ngc-asked"
SETTINGS_FILE_NAME = "settings.json"  # beside this file
_MAX_ATTEMPTS = 3
_DESCRIPTION = """Stores your NGC API key for Docker, Apptainer, enroot and the NGC CLI, once {} has accepted it.
It prompts for the key, or reads it from standard input. Run it again to change the key."""


def main() -> None:
    """Run the command with the settings that are installed beside this file."""
    sys.exit(_run_cli(**filesystem.read_record(Path(__file__).with_name(SETTINGS_FILE_NAME))))


def _run_cli(registry: str, org: str, certificates: str, proxies: dict[str, str]) -> int:
    """Run the command, and return its exit status. The parameters are the keys of the settings file."""
    parser = argparse.ArgumentParser(prog="ngc-login", description=_DESCRIPTION.format(registry))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--logout", action="store_true", help="remove the key from the configuration of those programs")
    mode.add_argument("--first", action="store_true", help="prompt only if you have no key and were never prompted")
    options, unknown_arguments = parser.parse_known_args()
    if unknown_arguments:  # not echoed, since one may be the key
        parser.error("the key must not be an argument, which other users can read. Run ngc-login without it.")
    if not any(name.lower() == "https_proxy" for name in os.environ):
        os.environ.update(proxies)
    command = _NgcLoginCommand(registry, org, NetworkSettings(ca_certificates=certificates), Path.home())
    try:
        if options.logout:
            command.store_api_key("")
            print(f"Logged out of {registry}.")
        elif options.first:
            command.request_api_key_once()
        else:
            command.log_in()
    except (HostError, OSError) as error:
        print(f"ngc-login: {error}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, EOFError):
        print(file=sys.stderr)
        return 130
    return 0


class _NgcLoginCommand:
    """The actions of `ngc-login` for one registry and one home directory."""

    def __init__(self, registry: str, org: str, network: NetworkSettings, home: Path) -> None:
        self.registry, self.org, self.network, self.home = registry, org, network, home

    def request_api_key_once(self) -> None:
        """Prompt for a key, unless the user has one or was prompted before."""
        if (self.home / PROMPT_MARKER_PATH).exists():
            return
        filesystem.write_file(self.home / PROMPT_MARKER_PATH, "")
        if not credential_files.has_registry_credential(self.home, self.registry):
            print(
                f"Images from {self.registry} may need your NGC API key. Press Enter to skip; `ngc-login` asks again."
            )
            self.log_in(may_skip=True)

    def log_in(self, may_skip: bool = False) -> None:
        """Read, verify and store a key, with retries on a terminal. If `may_skip`, empty input cancels the login."""
        for remaining_attempts in reversed(range(_MAX_ATTEMPTS if sys.stdin.isatty() else 1)):
            api_key = self._read_api_key()
            if not api_key and may_skip:
                return
            try:
                self._verify_api_key(api_key)
            except RecoverableError as error:
                if not remaining_attempts:
                    raise
                print(error, file=sys.stderr)
            else:
                self.store_api_key(api_key)
                print(f"Login succeeded for {self.registry}.")
                return

    def store_api_key(self, api_key: str) -> None:
        """Write `api_key` to each program's credential file. An empty `api_key` removes the credential."""
        entry = CredentialEntry(self.registry, api_key, org=self.org)
        edits = credential_files.compute_credential_edits(self.home, entry)
        edits.apply_edits()
        if edits.error_messages:
            raise HostError(f"{' '.join(edits.error_messages)} The other files were updated.")

    def _read_api_key(self) -> str:
        with suppress(UnicodeDecodeError):
            if sys.stdin.isatty():
                return getpass.getpass("NGC API key: ").strip()
            return sys.stdin.buffer.read().decode("utf-8-sig").strip()
        raise HostError("The key is not UTF-8 text. Save it as UTF-8, or type it.")

    def _verify_api_key(self, api_key: str) -> None:
        if len(api_key.split()) != 1:
            raise RecoverableError("The key is empty or contains whitespace. Enter only the key.")
        RegistryClient(self.registry, self.network, api_key).verify_credentials()
