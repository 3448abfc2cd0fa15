"""Tests which generations and images prune removes, and which it must keep."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.cleanup import prune
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.files import resource
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.files.resource import FileSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.generations import records
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.generations.records import MANIFEST_PATH
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.prefixes import contents
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem

EXPIRED_TIME = time.time() - 31 * 24 * 3600


@pytest.fixture
def host(tmp_path):
    return HostContext(HostSettings(str(tmp_path)))


@pytest.fixture
def create_generation(tmp_path):
    def create_directory(name, **fields):
        path = tmp_path / "x86_64/generations" / f"{name}-0123456789ab"
        filesystem.write_file(path / "bin/python", "")
        filesystem.write_record(
            path / MANIFEST_PATH, packages={"python": contents.collect_file_signatures(path, ["bin/python"])}
        )
        records.update_generation_record(path, **{"released": EXPIRED_TIME, "built": EXPIRED_TIME} | fields)
        return path

    return create_directory


def apply_files(host, *files):
    for change in resource.plan_file_changes(host, files):
        change.apply()


def run_prune(host, *planned, days=30):
    """Prune the prefix of `host`, and return the names of the remaining generations."""
    for change in list(prune.plan_prune_changes(host, prune.PruneSpec(tuple(map(str, planned)), days))):
        change.apply()
    return {path.name.rpartition("-")[0] for path in records.iter_generations(Path(host.settings.prefix))}


def test_prune_keeps_referenced_generations(host, create_generation, tmp_path):
    linked, in_module, planned = (
        create_generation("envs/torch/linked"),
        create_generation("cuda/in-module"),
        create_generation("tools/planned"),
    )
    wheel, manually_linked, unreferenced = (
        create_generation("builds/wheel"),
        create_generation("envs/manual"),
        create_generation("other-kind/unreferenced"),
    )
    create_generation("envs/recent", released=time.time(), needs=[str(wheel)])
    create_generation("envs/old", needs=[str(create_generation("builds/old-wheel"))])
    module = FileSpec(f"{tmp_path}/x86_64/modules/cuda/12.4", f"setenv CUDA_HOME {in_module}/cuda")
    apply_files(host, FileSpec(f"{tmp_path}/x86_64/envs/a", link_target=str(linked)), module)
    (tmp_path / "x86_64/envs/thesis").symlink_to(os.path.relpath(manually_linked, tmp_path / "x86_64/envs"))

    assert run_prune(host, planned) == {"linked", "in-module", "planned", "wheel", "recent", "manual"}
    assert not unreferenced.exists()


def test_retention_period_starts_at_symlink_switch(host, create_generation, tmp_path):
    first, second, link = create_generation("envs/first"), create_generation("envs/second"), f"{tmp_path}/x86_64/envs/a"
    apply_files(host, FileSpec(link, link_target=str(first)))
    apply_files(host, FileSpec(link, link_target=str(second)))
    assert run_prune(host) == {"first", "second"}
    apply_files(host, FileSpec(link, absent=True))
    assert run_prune(host) == {"first", "second"}
    assert run_prune(host, days=0) == set()


def test_retention_period_without_release_time_starts_at_last_change(host, create_generation, tmp_path):
    os.utime(
        records.get_generation_record_path(create_generation("envs/unrecorded", released=None)),
        (EXPIRED_TIME, EXPIRED_TIME),
    )
    apply_files(host, FileSpec(f"{tmp_path}/x86_64/modules/other", "text"))
    assert run_prune(host) == {"unrecorded"}
    os.utime(tmp_path / "x86_64/modules/other", (EXPIRED_TIME, EXPIRED_TIME))
    assert run_prune(host) == set()


def test_prune_removes_unreferenced_image(host, tmp_path):
    old, new = (tmp_path / f"x86_64/images/sha256-{digest}.sif" for digest in ("aa", "bb"))
    for image in (old, new):
        filesystem.write_file(image, "image")
        filesystem.write_record(image.with_suffix(".json"), source="somewhere")
        apply_files(host, FileSpec(f"{tmp_path}/x86_64/modules/image", f"setenv IMAGE {image}"))
    (unmanaged := old.with_name("mine.sif")).touch()
    run_prune(host, days=0)
    assert sorted(old.parent.iterdir()) == [unmanaged, new.with_suffix(".json"), new]


@pytest.mark.parametrize("added_path", ["lib/python3.12/site-packages/mine-1.0.dist-info/RECORD", "results/run1.csv"])
def test_prune_keeps_generation_with_unmanaged_content(host, create_generation, added_path):
    filesystem.write_file(create_generation("envs/a") / added_path, "")
    filesystem.write_file(create_generation("envs/b") / "lib/__pycache__/os.cpython-312.pyc", "")
    assert run_prune(host) == {"a"}
    assert "someone added" in host.notices[0]


def test_prune_keeps_unmanaged_directory(host, create_generation):
    unmanaged = create_generation("envs/a").with_name("unmanaged-0123456789ab")
    filesystem.write_file(unmanaged / "data", "")
    assert run_prune(host) == set()
    assert (unmanaged / "data").exists()


def test_prune_keeps_generation_of_running_process(host, create_generation):
    with subprocess.Popen(["sh", "-c", "read line", create_generation("envs/a") / "bin/job"], stdin=subprocess.PIPE):
        assert run_prune(host) == {"a"}
    assert run_prune(host) == set()


def test_prune_removes_a_retired_image_with_its_wrappers(host, tmp_path):
    filesystem.write_file(sif := tmp_path / "x86_64/images/sha256-aa.sif", "image")
    filesystem.write_record(sif.with_suffix(".json"), name="tf")
    wrapper = tmp_path / "x86_64/images/wrappers/tf/0123456789ab/tf-exec"
    apply_files(host, FileSpec(str(wrapper), f"exec {sif}"))
    with subprocess.Popen(["/bin/sh", "-c", "read line"], env={"PATH": str(wrapper.parent)}, stdin=subprocess.PIPE):
        run_prune(host, days=0)
        assert sif.exists()
    run_prune(host, days=0)
    assert not sif.exists()
    assert not wrapper.parent.exists()


def test_prune_keeps_toolkit_with_unmanaged_files(host, create_generation):
    filesystem.write_file(create_generation("cuda/edited") / "cuda/include/mine.h", "")
    filesystem.write_file(create_generation("cuda/plain") / "cuda/bin/nvcc", "")
    assert run_prune(host) == {"edited"}


def test_prune_keeps_a_tool_while_a_job_has_its_wrappers_on_path(host, create_generation, tmp_path):
    wrapper = tmp_path / "x86_64/programs/openmpi/5-01234567/mpirun"
    apply_files(host, FileSpec(str(wrapper), f"exec {create_generation('tools/mpi')}/bin/mpirun"))
    with subprocess.Popen(["/bin/sh", "-c", "read line"], env={"PATH": str(wrapper.parent)}, stdin=subprocess.PIPE):
        assert run_prune(host, days=0) == {"mpi"}
    assert run_prune(host, days=0) == set()
    assert not wrapper.parent.exists()
