"""Runs a module: reads its options, plans the changes, applies them outside check mode, and exits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .._utils import prefix_owner
from .._utils.errors import HomeDirectoryError, HostError, RecoverableError
from .._utils.serialization import deserialize
from .argument_spec import build_option_spec
from .change import Change
from .host_context import HostContext, HostSettings
from .host_records import lock_host_records
from .resource_type import ResourceType, Spec

# Without it, Ansible returns all arguments to the controller, which can be a megabyte.
EMPTY_INVOCATION: dict[str, Any] = {"invocation": {}}


def create_module(option_name: str, option_spec: Mapping[str, Any]) -> tuple[AnsibleModule, HostContext]:
    """Return a module with the required options `site` and `option_name`, and the context that `site` describes."""
    options = {"site": build_option_spec(HostSettings), option_name: option_spec}
    argument_spec = {name: {**spec, "required": True} for name, spec in options.items()}
    module = AnsibleModule(argument_spec, supports_check_mode=True)
    return module, HostContext(deserialize(HostSettings, module.params["site"]))


def run_resource_module(resource_type: ResourceType[Any]) -> None:
    """Run the module of `resource_type`."""
    module, host = create_module(resource_type.name, build_option_spec(resource_type.spec_type))
    changes: list[Change] = []
    try:
        spec = deserialize(resource_type.spec_type, module.params[resource_type.name])
        with host.switch_to_owner():
            pending_changes = list(resource_type.plan_changes(host, spec))
        uploads = (upload for change in pending_changes for upload in change.required_uploads)
        missing_uploads = [upload.sha256 for upload in uploads if upload not in host.upload_store]
        if module.check_mode:
            changes = pending_changes
        elif missing_uploads:  # the action plugin uploads them, and calls the module again
            module.exit_json(changed=False, needs=missing_uploads, **EMPTY_INVOCATION)
        elif pending_changes:
            _apply_resource(host, resource_type, spec, changes)
    except (HostError, OSError) as error:
        host.failures.append(str(error))
    if host.failures:
        module.fail_json(msg="\n".join(dict.fromkeys(host.failures)), **_build_result(host, changes))
    module.exit_json(**_build_result(host, changes))


def run_query_module(option_name: str, spec_type: Any, query: Callable[[HostContext, Any], dict[str, Any]]) -> None:
    """Run a read-only module, which takes no lock. `query` gets the option `option_name` as a `spec_type`."""
    module, host = create_module(option_name, build_option_spec(spec_type))
    try:
        spec = deserialize(spec_type, module.params[option_name])
        with host.switch_to_owner():
            result = query(host, spec)
    except (HostError, OSError) as error:
        module.fail_json(msg=str(error), **EMPTY_INVOCATION)
    module.exit_json(changed=False, notices=host.notices, **result, **EMPTY_INVOCATION)


def _apply_resource(host: HostContext, resource_type: ResourceType[Spec], spec: Spec, applied: list[Change]) -> None:
    """Lock the prefix, and apply the changes for `spec`. Each one that succeeds is appended to `applied`."""
    if host.settings.owner:
        for directory in filter(None, (host.settings.prefix, host.settings.scratch_directory)):
            prefix_owner.ensure_owned_directory(host.settings.owner, Path(directory))
    with (
        host.switch_to_owner(),
        host.lock_prefix(),
        lock_host_records() if resource_type.locks_host_records else nullcontext(),
    ):
        # Planned again, since another run may have held the lock.
        _apply_changes(host, list(resource_type.plan_changes(host, spec)), applied)
        if any(change.is_revocation for change in applied):
            _verify_revocations(host, applied, resource_type.plan_changes(HostContext(host.settings), spec))


def _apply_changes(host: HostContext, pending: list[Change], applied: list[Change]) -> None:
    for change in pending:
        host.start_step(change.summary)
        try:
            change.apply()
        except (HostError, OSError) as error:
            is_notice = isinstance(error, HomeDirectoryError) and not change.is_revocation
            (host.notices if is_notice else host.failures).append(f"Could not {change.summary}: {error}")
            if not (change.is_revocation or isinstance(error, (HomeDirectoryError, RecoverableError))):
                break
        else:
            applied.append(change)


def _verify_revocations(host: HostContext, applied: list[Change], remaining: Iterable[Change]) -> None:
    summaries = {change.summary for change in applied if change.is_revocation}
    host.failures += [
        f"Could not {change.summary}: the step reported success, but the access is still there."
        for change in remaining
        if change.summary in summaries
    ]


def _build_result(host: HostContext, changes: list[Change]) -> dict[str, Any]:
    return {
        **EMPTY_INVOCATION,
        "changed": bool(changes),
        "changes": [change.summary for change in changes],
        "notices": list(dict.fromkeys(host.notices)),
        "diff": [
            {"before": change.before, "after": change.after, "after_header": change.summary}
            for change in changes
            if change.before != change.after
        ],
    }
