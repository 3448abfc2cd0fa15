"""The flow of a module: validate, plan, lock, plan again, apply and verify."""

import fcntl
import hashlib
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.change import Change
from ansible_collections.gpufleet.stack.plugins.module_utils._core.module_runner import (
    run_query_module,
    run_resource_module,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._core.resource_type import ResourceType
from ansible_collections.gpufleet.stack.plugins.module_utils._core.uploads import Upload
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import (
    HomeDirectoryError,
    HostError,
    RecoverableError,
)


@dataclass(frozen=True)
class SampleSpec:
    names: tuple[str, ...] = ()


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "prefix"


@pytest.fixture
def apply_resource(call_module, prefix):
    def apply_resource(plan_changes, *names, check_mode=False, site=None, **type_options):
        main = partial(run_resource_module, ResourceType("sample", SampleSpec, plan_changes, **type_options))
        return call_module(main, check_mode, site={"prefix": str(prefix), **(site or {})}, sample={"names": names})

    return apply_resource


def plan_missing_files(host, spec):
    for name in spec.names:
        if not (path := Path(host.settings.prefix, name)).exists():
            yield Change(f"create {name}", path.touch, after="content" if name == "diffed" else "")


def raise_error(error):
    raise error


def is_locked(path):
    with open(path) as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_run_resource_module_applies_changes_once(apply_resource, prefix):
    result = apply_resource(plan_missing_files, "plain", "diffed")
    assert (result["changed"], result["changes"]) == (True, ["create plain", "create diffed"])
    assert result["diff"] == [{"before": "", "after": "content", "after_header": "create diffed"}]
    assert {"plain", "diffed"} <= set(os.listdir(prefix))
    result = apply_resource(plan_missing_files, "plain", "diffed")
    assert (result["changed"], result["changes"], result["diff"]) == (False, [], [])


def test_run_resource_module_writes_nothing_in_check_mode(apply_resource, prefix):
    result = apply_resource(plan_missing_files, "file", check_mode=True)
    assert (result["changed"], result["changes"], prefix.exists()) == (True, ["create file"], False)


def test_run_resource_module_takes_no_lock_without_changes(apply_resource, prefix):
    assert (apply_resource(plan_missing_files)["changed"], prefix.exists()) == (False, False)


def test_run_resource_module_does_not_echo_arguments(apply_resource):
    assert not apply_resource(plan_missing_files).get("invocation")


def test_run_resource_module_requires_options(call_module):
    result = call_module(partial(run_resource_module, ResourceType("sample", SampleSpec, plan_missing_files)))
    assert result["msg"] == "missing required arguments: sample, site"


def test_run_resource_module_plans_again_after_locking(apply_resource):
    """A concurrent run has applied the change while this one waited for the lock."""
    plans = iter([[Change("stale", partial(raise_error, HostError("applied twice")))], []])
    result = apply_resource(lambda host, spec: next(plans))
    assert (result["changed"], result.get("failed")) == (False, None)


@pytest.mark.parametrize("locks_host_records", [False, True])
def test_run_resource_module_holds_locks_during_change(apply_resource, prefix, host_records, locks_host_records):
    host_records.mkdir()
    (host_records / "lock").touch()
    lock_paths, lock_states = (prefix / "state/lock", host_records / "lock"), []
    change = Change("inspect locks", lambda: lock_states.extend(map(is_locked, lock_paths)))
    apply_resource(lambda host, spec: [change], locks_host_records=locks_host_records)
    assert lock_states == [True, locks_host_records]
    assert not any(map(is_locked, lock_paths))


@pytest.mark.parametrize(
    ("error_type", "is_revocation", "expected_changes", "is_failure"),
    [
        (HostError, False, ["first"], True),
        (OSError, False, ["first"], True),
        (RecoverableError, False, ["first", "last"], True),
        (HomeDirectoryError, False, ["first", "last"], False),
        (HostError, True, ["first", "last"], True),
        (HomeDirectoryError, True, ["first", "last"], True),
    ],
)
def test_run_resource_module_handles_failed_change(
    apply_resource, error_type, is_revocation, expected_changes, is_failure
):
    failing_change = Change("edit the file", partial(raise_error, error_type("cause")), is_revocation=is_revocation)
    result = apply_resource(lambda host, spec: [Change("first", list), failing_change, Change("last", list)])
    message = "Could not edit the file: cause"
    assert (result["changed"], result["changes"]) == (True, expected_changes)
    assert (result.get("msg"), result["notices"]) == ((message, []) if is_failure else (None, [message]))


def test_run_resource_module_reports_planning_error(apply_resource, prefix):
    result = apply_resource(lambda host, spec: raise_error(HostError("https://token@example.org/a is invalid")))
    assert (result["msg"], result["changed"]) == ("https://********@example.org/a is invalid", False)
    assert not prefix.exists()


def test_run_resource_module_reports_messages_of_both_plans_once(apply_resource):
    def plan_changes(host, spec):
        host.notices.append("notice")
        with host.collect_failure("read the home"):
            raise HostError("cause")
        yield Change("continue", list)

    result = apply_resource(plan_changes)
    assert (result["msg"], result["notices"]) == ("Could not read the home: cause", ["notice"])
    assert result["changes"] == ["continue"]


def test_run_resource_module_verifies_revocations(apply_resource):
    members = {"user1", "user2"}

    def plan_changes(host, spec):
        for name in sorted(members):
            apply = partial(members.remove, name) if name == "user1" else list
            yield Change(f"remove {name}", apply, is_revocation=True)
        yield Change("restart the service", list)

    result = apply_resource(plan_changes)
    assert result["msg"] == "Could not remove user2: the step reported success, but the access is still there."


def test_run_resource_module_requests_missing_upload_before_any_change(apply_resource, prefix, tmp_path):
    upload = Upload("image.sif", hashlib.sha256(b"data").hexdigest(), 4)

    def plan_changes(host, spec):
        copy_file = partial(host.upload_store.copy_verified_file, upload, prefix / "image.sif")
        yield Change("copy the image", copy_file, required_uploads=(upload,))

    assert apply_resource(plan_changes, check_mode=True)["changes"] == ["copy the image"]
    result = apply_resource(plan_changes)
    assert (result["changed"], result["needs"], prefix.exists()) == (False, [upload.sha256], False)

    (tmp_path / "uploads").mkdir()
    (tmp_path / "uploads" / upload.sha256).write_bytes(b"data")
    assert apply_resource(plan_changes, site={"inbox": str(tmp_path / "uploads")})["changed"]
    assert (prefix / "image.sif").read_bytes() == b"data"


def test_run_resource_module_applies_changes_as_owner(call_module, fake_host):
    fake_host.add_user("user1", 2001)
    main = partial(run_resource_module, ResourceType("sample", SampleSpec, plan_missing_files))
    site = {"prefix": "/shared/sw", "scratch": "/scratch/sw", "owner": "user1"}
    assert call_module(main, site=site, sample={"names": ["file"]})["changes"] == ["create file"]
    assert {os.stat(path).st_uid for path in ("/shared/sw", "/scratch/sw", "/shared/sw/file")} == {2001}
    assert os.geteuid() == 0


def test_run_query_module_returns_result_without_locking(call_module, prefix):
    def count_names(host, spec):
        host.notices.append("notice")
        return {"name_count": len(spec.names)}

    main = partial(run_query_module, "sample", SampleSpec, count_names)
    result = call_module(main, site={"prefix": str(prefix)}, sample={"names": ["a", "b"]})
    assert (result["changed"], result["name_count"], result["notices"]) == (False, 2, ["notice"])
    assert not prefix.exists()


@pytest.mark.parametrize("error_type", [HostError, OSError])
def test_run_query_module_reports_error(call_module, prefix, error_type):
    main = partial(run_query_module, "sample", SampleSpec, lambda host, spec: raise_error(error_type("cause")))
    result = call_module(main, site={"prefix": str(prefix)}, sample={})
    assert (result["failed"], result["msg"]) == (True, "cause")
