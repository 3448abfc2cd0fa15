"""Tests that the verdict is `unknown` while a GPU package or image is unchecked. A fake solver supplies the locks."""

import re

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts.host_facts import DriverInfo
from ansible_collections.gpufleet.stack.plugins.plugin_utils._findings import compute_verdict
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock.records import (
    CondaRecord,
    PipRecord,
    Solution,
)
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock.solvers import dispatch
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from tests.unit.builders import A100, TODAY, build_declaration, build_facts, list_role_plan_names

SHA256 = "0" * 64
DOCKER_USER = {"name": "user1", "docker": "rootless"}
BUILD = {"name": "b", "recipe": "pytorch", "version": "2.8.0", "python": "3.12"}
NGC_IMAGE = "nvcr.io/nvidia/pytorch:25.02-py3"


def build_wheel(pin, tag="cp312-cp312-manylinux_2_28_x86_64", **fields):
    name, version = pin.split("==")
    return PipRecord(name=name, version=version, files={f"{name}-{version}-{tag}.whl": SHA256}, **fields)


def build_pure_wheel(pin):
    return build_wheel(pin, "py3-none-any")


def build_conda_record(stem, channel="conda-forge"):
    return CondaRecord(channel=channel, file=f"linux-64/{stem}.conda", sha256=SHA256, size=1)


TORCH_RECORDS = tuple(map(build_wheel, ("torch==2.8.0", "triton==3.4.0", "nvidia-cublas-cu12==12.8.4.1")))
CUDA_RECORDS = tuple(
    map(build_conda_record, ("cuda-version-12.8-h1_3", "libcublas-12.8.4-h1_0", "cuda-cudart-12.8.90-h1_1"))
)


@pytest.fixture
def plan_host(tmp_path, monkeypatch):
    """Return a function that plans one host. The environment is solved to `records`, or offline if they are None."""

    def plan_host(records=None, gpus=(A100,), **variables):
        def solve_request(request, previous, context):
            packages = records if request.requirement.kind == "envs" else [build_conda_record("micromamba-2.0-0")]
            conda = [record for record in packages if isinstance(record, CondaRecord)]
            pip = [record for record in packages if isinstance(record, PipRecord)]
            return Solution(request=request, conda=(build_conda_record("python-3.12.1-h1_0"), *conda), pip=pip)

        monkeypatch.setattr(dispatch, "solve_request", solve_request)
        hardware = {"gpus": list(gpus), "driver": "580", "os": "debian-12"}
        declaration = build_declaration(tmp_path, hardware=hardware, **variables)
        facts = build_facts(*gpus, loaded_driver=DriverInfo("580.95.05", "open"))
        locks = LockStore(tmp_path / "locks", offline=records is None)
        return plan_fleet({"node": declaration}, {} if records is None else {"node": facts}, locks, TODAY)["node"]

    return plan_host


def list_unchecked_entries(plan):
    messages = [finding.message for finding in plan.findings if finding.code == "passed-over"]
    assert compute_verdict(plan.findings) == ("unknown" if messages else "works"), plan.findings
    return [entry for message in messages for entry in re.fullmatch(r".*driver: (.*)\.", message)[1].split(", ")]


@pytest.mark.parametrize(
    ("env_fields", "records", "expected"),
    [
        ({"pip": ["torch", "numpy"]}, [*TORCH_RECORDS, build_wheel("numpy==2.3.1")], []),
        ({"pip": "numpy"}, [build_wheel("numpy==2.3.1"), build_wheel("helper==1")], []),
        ({"pip": "trainer"}, [build_pure_wheel("trainer==1"), *TORCH_RECORDS], []),
        ({"pip": "trainer"}, [build_pure_wheel("trainer==1"), build_wheel("helper==1")], ["helper==1"]),
        ({"pip": "trainer"}, [build_wheel("trainer==1")], ["trainer==1"]),
        ({"pip": "trainer"}, [PipRecord(name="trainer", version="1", files={"t.tar.gz": SHA256})], ["trainer==1"]),
        ({"pip": "vllm"}, [build_wheel("vllm==0.11.0"), *TORCH_RECORDS], ["vllm==0.11.0"]),
        ({"pip": "numpy"}, [build_pure_wheel("deepspeed==0.17")], ["deepspeed==0.17"]),
        ({"pip": "trainer"}, [build_wheel("nvidia-nccl-cu12==2.27.3")], ["nvidia-nccl-cu12==2.27.3"]),
        ({"pip": "torch"}, [build_wheel("torch==2.8.0", url="https://example.org/t.whl")], ["torch==2.8.0"]),
        ({"conda": "htop"}, [build_conda_record("htop-3.4-h1_0")], []),
        ({"conda": "pytorch"}, [build_conda_record("pytorch-2.8.0-cpu_mkl_h1_100")], []),
        ({"conda": "cuda-cudart"}, CUDA_RECORDS, []),
        ({"conda": "numpy"}, [*CUDA_RECORDS, build_conda_record("pytorch-2.8.0-cuda128_h1_300")], ["pytorch=2.8.0"]),
        ({"conda": "cupy"}, [*CUDA_RECORDS, build_conda_record("cupy-13.6.0-py312h1_0")], ["cupy=13.6.0"]),
        ({"conda": "solver"}, [*CUDA_RECORDS, build_conda_record("solver-1-h1_0")], ["solver=1"]),
        ({"conda": "solver"}, [build_conda_record("solver-1-h1_0", "bioconda")], ["solver=1"]),
    ],
)
def test_locked_environment_is_classified_by_records(plan_host, env_fields, records, expected):
    plan = plan_host(records, envs={"name": "main", **env_fields})
    assert list_unchecked_entries(plan) == expected
    assert "envs" in list_role_plan_names(plan)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"envs": {"name": "main", "conda": "numpy", "pip": ["torch", "scikit-learn"]}}, []),
        ({"envs": {"name": "main", "conda": "pytorch", "pip": ["vllm", "trainer"]}}, ["pytorch", "trainer", "vllm"]),
        ({"envs": {"name": "main", "pip": "git+https://example.org/a.git"}}, ["1 package(s) given by URL"]),
        ({"envs": {"name": "main", "pip": "vllm", "state": "absent"}}, []),
        ({"envs": {"name": "main", "pip": "My_Lib"}, "tables": {"packages": {"package": "my.lib", "kind": "cpu"}}}, []),
        ({"users": DOCKER_USER, "workspaces": {"name": "w", "pip": ["torch", "pandas"]}}, []),
        (
            {"users": DOCKER_USER, "workspaces": {"name": "w", "pip": "xformers", "base_image": "a/b:1"}},
            ["xformers", "a/b:1"],
        ),
        ({"docker": {"pull": [NGC_IMAGE, "vllm/vllm-openai:latest"]}}, ["vllm/vllm-openai:latest"]),
        ({"images": {"name": "i", "source": NGC_IMAGE}}, []),
        ({"images": {"name": "i", "source": "a/b:1"}}, ["a/b:1"]),
        ({"images": {"name": "i", "source": "a/b:1", "gpu": False}}, []),
        ({"images": {"name": "i", "path": "/sw/model.sif"}}, ["model.sif"]),
        ({"cuda": {"version": "12.8"}, "builds": BUILD}, ["the source of torch"]),
        ({"builds": {**BUILD, "cuda": "none"}}, []),
    ],
)
def test_unlocked_declaration_is_classified_by_name(plan_host, variables, expected):
    assert list_unchecked_entries(plan_host(**variables)) == expected


def test_definition_file_and_template_dockerfile_are_unchecked(plan_host, tmp_path):
    (tmp_path / "model.def").write_text(f"Bootstrap: docker\nFrom: {NGC_IMAGE}\n%post\n  pip install vllm\n")
    (tmp_path / "template").mkdir()
    (tmp_path / "template/Dockerfile").write_text("FROM vllm/vllm-openai\n")
    plan = plan_host(
        images={"name": "i", "definition": "model.def"},
        users=DOCKER_USER,
        workspaces={"name": "w", "template": "template"},
    )
    assert list_unchecked_entries(plan) == ["model.def", "the template's Dockerfile"]


def test_host_without_gpu_reports_only_known_gpu_packages(plan_host):
    plan = plan_host(gpus=(), envs={"name": "main", "pip": ["vllm", "trainer"]}, docker={"pull": "debian:13"})
    assert list_unchecked_entries(plan) == ["vllm"]


def test_suggested_fix_clears_unknown_verdict(plan_host):
    env = {"name": "main", "pip": "vllm"}
    [finding] = plan_host(envs=env).findings
    code = re.search(r"add `(\S+)` to gpufleet_accept", finding.fix)[1]
    assert compute_verdict(plan_host(envs=env, accept=code).findings) == "works"


@pytest.mark.parametrize(
    ("cuda", "expected"), [(None, ["wheel-needs-toolkit"]), ("11.8", []), ("12.4", ["wheel-cuda-mismatch"])]
)
def test_environment_is_checked_against_loaded_toolkit(plan_host, cuda, expected):
    env = {"name": "main", "python": "3.10", "pip": "tensorflow==2.12.0", **({"cuda": cuda} if cuda else {})}
    plan = plan_host(cuda=[{"version": "11.8"}, {"version": "12.4"}], envs=env)
    assert [finding.code for finding in plan.findings] == expected
