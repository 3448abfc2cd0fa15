"""The adapter to ansible-runner. Each run has a private directory, which is removed when the run ends."""

import json
import os
import shlex
import signal
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ansible_runner

from ansible_collections.gpufleet.stack.plugins.plugin_utils import _findings

from ._event_collector import EventCollector
from ._options import InventorySources, Options
from ._results import Result

_COLLECTIONS_PATH = Path(_findings.__file__).parents[5]
_PLAYBOOK_COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("_playbook.py")), str(_COLLECTIONS_PATH))
_GRACE_PERIOD_SECONDS = 10
_HOST_KEY_CHECKING_VARIABLE = "ANSIBLE_HOST_KEY_CHECKING"  # the runner turns it off, whatever ansible.cfg says


def run_playbook(
    playbook: str,
    inventory: InventorySources,
    arguments: Sequence[str],
    options: Options,
    collector: EventCollector | None = None,
) -> Result:
    """Run the collection's `playbook` on `inventory` with `arguments` and `options`. `collector` reads its events."""
    if unknown_names := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown_names.pop()!r}")
    sources = list(_iter_inventory_sources(inventory))
    if missing_sources := [source for source in sources if "," not in source and not Path(source).exists()]:
        return Result("invalid", errors=(f"There is no inventory at {missing_sources[0]}.",))
    process = _PlaybookProcess(options, collector or EventCollector(is_plan=playbook == "plan"))
    with tempfile.TemporaryDirectory(prefix="gpufleet-") as directory:
        command = [
            *(f"--inventory={source}" for source in sources),
            *arguments,
            *_build_arguments(options, Path(directory)),
        ]
        runner = ansible_runner.interface.init_runner(
            private_data_dir=directory,
            project_dir=os.getcwd(),
            playbook=f"gpufleet.stack.{playbook}",
            cmdline=shlex.join(command),
            envvars=_build_environment_variables(sources),
            passwords={  # always answered: a prompt that ansible.cfg asks for would wait for ever
                r"Vault password.*:": options.get("vault_password") or "",
                r"BECOME password.*:": options.get("become_password") or "",
                r"SSH password:": "",
                r"continue connecting \(yes/no": "no",
            },
            suppress_env_files=True,
            fact_cache_type=None,
            quiet=True,
            event_handler=process.handle_event,
            status_handler=_delete_command_artifact,
            cancel_callback=process.should_kill,
        )
        configure_runner(runner.config)
        try:
            runner.run()
        except BaseException:
            process.send_sigterm()
            raise
    result = process.collector.build_result(succeeded=runner.rc == 0, cancelled=process.is_cancelled)
    if any("surrogates not allowed" in error for error in result.errors):  # Ansible does not say in which file
        return replace(result, errors=(*result.errors, *_report_non_utf8_files(sources)))
    return result


def configure_runner(config: Any) -> None:
    """Set the undocumented attributes of the runner's `config`. A test fails when one of them moves."""
    config.command[:1] = _PLAYBOOK_COMMAND
    # Not through `settings`, which the runner discards unless it may also write the passwords to files.
    config.pexpect_timeout = 0.1  # seconds between polls of cancel_callback
    config.suppress_output_file = True
    if _HOST_KEY_CHECKING_VARIABLE not in os.environ:
        del config.env[_HOST_KEY_CHECKING_VARIABLE]


def _report_non_utf8_files(sources: Sequence[str]) -> Iterator[str]:
    for source in map(Path, sources):
        directory = source if source.is_dir() else source.parent
        for file in filter(Path.is_file, (source, *source.glob("*"), *directory.glob("*_vars/**/*"))):
            try:
                file.read_text(encoding="utf-8")
            except UnicodeDecodeError:
                yield f"{file} is not UTF-8. Save it again in that encoding."


class _PlaybookProcess:
    """A running playbook. It is cancelled with SIGTERM, since the SIGKILL of the runner would miss its workers."""

    def __init__(self, options: Options, collector: EventCollector) -> None:
        self.collector = collector
        self.is_cancelled = False
        self._options = options
        self._pid: int | None = None
        self._deadline = 0.0

    def handle_event(self, raw_event: dict[str, Any]) -> bool:
        self._pid = self._pid or raw_event.get("pid")
        for event in self.collector.process_event(raw_event):
            if on_event := self._options.get("on_event"):
                on_event(event)
        self._poll_cancellation()  # at once, where the callback has just asked for it
        return False  # the runner is not to keep it as an artifact

    def should_kill(self) -> bool:
        self._poll_cancellation()
        return self.is_cancelled and time.monotonic() >= self._deadline

    def _poll_cancellation(self) -> None:
        cancel = self._options.get("cancel")
        if cancel and cancel.is_set() and not self.is_cancelled:
            self.is_cancelled = True
            self._deadline = time.monotonic() + (_GRACE_PERIOD_SECONDS if self._pid else 0)
            self.send_sigterm()

    def send_sigterm(self) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGTERM)


def _delete_command_artifact(status: dict[str, Any], runner_config: Any) -> None:
    """Delete the file in which the runner saved its environment, which may hold secrets, once `status` is running."""
    if status["status"] == "running":
        Path(runner_config.artifact_dir, "command").unlink()


def _iter_inventory_sources(inventory: InventorySources) -> Iterator[str]:
    sources = [inventory] if isinstance(inventory, str | os.PathLike) else inventory or ()
    return (os.fspath(source) for source in sources)


def _build_arguments(options: Options, directory: Path) -> Iterator[str]:
    variables = directory / "variables.json"
    variables.write_text(json.dumps({**options.get("variables", {}), "preflight_report": True}, default=os.fspath))
    yield f"--extra-vars=@{variables}"
    if limit := options.get("limit"):
        yield f"--limit={limit}"
    if options.get("vault_password"):
        yield "--ask-vault-pass"
    if options.get("become_password"):
        yield "--ask-become-pass"
    yield from options.get("ansible_args", ())


def _build_environment_variables(sources: Sequence[str]) -> dict[str, str]:
    environment = {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
        "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true",
        "ANSIBLE_NOCOLOR": "true",
        "LC_ALL": "C.UTF-8",  # Ansible exits unless the locale is installed and UTF-8
        "MAX_EVENT_RES": str(sys.maxsize),  # the runner empties a result of over 700 kB, as a large fleet's plan is
    }
    if sources and not any(map(os.path.isdir, sources)):  # a directory may hold other files beside its inventories
        environment["ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED"] = "true"
    return environment
