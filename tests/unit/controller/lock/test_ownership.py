"""Tests several inventories that share one lock directory. A fake solver returns a new solution for each call."""

import itertools
import json
import shutil

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import HardwareRecord, LockError, LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock.records import (
    CondaRecord,
    DriverRequest,
    LockRequest,
    NodeRecord,
    RequirementSpec,
    ResolvedDriverRecord,
    Solution,
    TargetRecord,
)
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock.solvers import dispatch
from tests.unit.builders import RELEASED_LOCKS


@pytest.fixture(autouse=True)
def _patch_solver(monkeypatch):
    serial_numbers = itertools.count(1)

    def solve_request(request, previous, context):
        number = next(serial_numbers)
        record = CondaRecord(channel="c", file=f"noarch/p-{number}-0.conda", sha256=f"{number:064x}", size=1)
        return Solution(request=request, conda=(record,))

    monkeypatch.setattr(dispatch, "solve_request", solve_request)


@pytest.fixture
def open_locks(tmp_path):
    """Return a function that opens the LockStore for the named inventories, or for none, as an AWX job does."""
    for name in ("staging", "production"):
        (tmp_path / f"{name}.yml").touch()
    return lambda *names, **options: LockStore(
        tmp_path / "locks", inventory_files=[tmp_path / f"{name}.yml" for name in names], **options
    )


def build_request(package, kind="envs"):
    return LockRequest(
        requirement=RequirementSpec(kind=kind, name="main", pip=(package,)), target=TargetRecord(arch="x86_64")
    )


def lock_package(locks, package, kind="envs"):
    solution = locks.resolve_request(build_request(package, kind), None)
    locks.save_files({})
    return solution


def read_files(tmp_path):
    return {path.name: path.read_bytes() for path in (tmp_path / "locks").iterdir()}


def count_solutions(tmp_path, stem="envs-main"):
    return len(json.loads(read_files(tmp_path)[f"{stem}.json.txt"])["solutions"])


@pytest.mark.parametrize("kind", ["envs", "cuda", "builds", "images", "tools"])
def test_resolve_request_keeps_one_solution_per_inventory(open_locks, tmp_path, kind):
    expected = {name: lock_package(open_locks(name), name, kind) for name in ("staging", "production")}
    files = read_files(tmp_path)
    for name, solution in expected.items():
        assert lock_package(open_locks(name, frozen=True), name, kind) == solution
        assert lock_package(open_locks(name), name, kind) == solution
    assert read_files(tmp_path) == files


def test_update_changes_only_its_own_inventory(open_locks):
    shared = lock_package(open_locks("staging"), "numpy")
    assert lock_package(open_locks("production"), "numpy") == shared
    updated = lock_package(open_locks("staging", update=["*"]), "numpy")
    assert updated != shared
    assert lock_package(open_locks("production"), "numpy") == shared
    assert lock_package(open_locks("staging"), "numpy") == updated


def test_history_is_bounded_per_inventory(open_locks, tmp_path):
    first = lock_package(open_locks("production"), "numpy")
    second = lock_package(open_locks("production", update=["*"]), "numpy")
    for index in range(15):
        lock_package(open_locks("staging"), f"package{index}")
    assert (count_solutions(tmp_path), count_solutions(tmp_path, "earlier-envs-main")) == (2, 11)

    current, previous = (f"/x86_64/generations/envs/main-{solution.generation}" for solution in (second, first))
    assert lock_package(open_locks("production", rollback=[{current: [previous]}]), "numpy") == first
    assert lock_package(open_locks("production"), "numpy") == first


def test_save_files_drops_entries_of_deleted_inventory(open_locks, tmp_path):
    for name in ("staging", "production"):
        lock_package(open_locks(name), name)
    (tmp_path / "staging.yml").unlink()
    lock_package(open_locks("production"), "scipy")
    assert count_solutions(tmp_path) == 1


def test_renamed_inventory_inherits_its_solution(open_locks, tmp_path):
    for name in ("production", "staging"):
        expected = lock_package(open_locks(name, update=["*"]), "numpy")
    lock_package(open_locks("production", update=["*"]), "numpy")
    (tmp_path / "staging.yml").rename(tmp_path / "test.yml")
    assert lock_package(open_locks("test"), "numpy") == expected
    assert b"staging" not in read_files(tmp_path)["inventories.json.txt"]


def test_unassigned_entries_are_kept_until_every_inventory_has_run(open_locks, tmp_path):
    original = lock_package(open_locks(), "numpy")
    assert "inventories.json.txt" not in read_files(tmp_path)
    updated = lock_package(open_locks("staging", update=["*"]), "numpy")
    assert lock_package(open_locks(frozen=True), "numpy") == updated
    assert lock_package(open_locks("production", frozen=True), "numpy") == original

    lock_package(open_locks("production", update=["*"]), "numpy")
    assert count_solutions(tmp_path) == 2


def test_save_files_leaves_released_locks_unchanged(open_locks, tmp_path):
    shutil.copytree(RELEASED_LOCKS, tmp_path / "locks")
    before = read_files(tmp_path)
    [stored] = json.loads(before["envs-numeric.json.txt"])["solutions"]
    locks = open_locks("production")
    assert locks.resolve_request(LockRequest(**stored["request"]), None) == Solution(**stored)
    locks.save_files({})
    assert before.items() <= read_files(tmp_path).items()


def test_save_files_merges_concurrent_runs(open_locks):
    runs = {name: open_locks(name) for name in ("staging", "production")}
    expected = {name: locks.resolve_request(build_request(name), None) for name, locks in runs.items()}
    for locks in runs.values():
        locks.save_files({})
    assert {name: lock_package(open_locks(name, frozen=True), name) for name in runs} == expected


def test_frozen_store_rejects_unlocked_requirement(open_locks):
    lock_package(open_locks("staging"), "numpy")
    with pytest.raises(LockError, match="missing or stale"):
        lock_package(open_locks("production", frozen=True), "scipy")


def test_save_files_separates_equal_keys_by_inventory(open_locks, tmp_path):
    request = DriverRequest(
        os="debian-12",
        arch="x86_64",
        gpus=(),
        fabric_manager=False,
        version="auto",
        kernel_modules="auto",
        source="auto",
    )

    def build_values(number):
        return (
            HardwareRecord(arch="x86_64", glibc="2.36", gpus=("10de:20b0",) * number),
            NodeRecord(hostname="node1", sockets=number, cores_per_socket=1, threads_per_core=1, memory_mib=1),
            ResolvedDriverRecord(release=f"580.{number}", kernel_modules="open", source="nvidia"),
            2000 + number,
        )

    def save_values(name, number):
        locks = open_locks(name)
        hardware, locks.nodes["node1"], driver, uid = build_values(number)
        locks.lock_driver(request, driver)
        locks.lock_uids({"user1": uid})
        locks.save_files({"node1": hardware})

    save_values("production", 8)
    assert open_locks("staging").hardware == {}
    assert open_locks("staging").uids == {"user1": 2008}
    for number in (1, 2, 3):
        save_values("staging", number)
    files = read_files(tmp_path)
    assert len(json.loads(files["hosts.json.txt"])["hosts"]) == 2

    for name, number in (("production", 8), ("staging", 3)):
        locks = open_locks(name)
        actual = locks.hardware["node1"], locks.nodes["node1"], locks.get_locked_driver(request), locks.uids["user1"]
        assert actual == build_values(number)
        save_values(name, number)
    assert read_files(tmp_path) == files
