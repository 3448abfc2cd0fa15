"""These tests install gpufleet by each supported method and apply the local inventory, outside the checkout."""

import os
import sys
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

UV = (find_uv_bin(), "--quiet", "--system-certs")


@pytest.fixture
def create_venv(tmp_path, run_command):
    def create_with_requirements(*requirements):
        run_command(*UV, "venv", "--python", sys.executable, tmp_path / "venv")
        run_command(*UV, "pip", "install", "--python", tmp_path / "venv", *requirements)
        return tmp_path / "venv/bin"

    return create_with_requirements


@pytest.fixture
def assert_stack_works(prefix, run_with_modules, repository_clone):
    def run_smoke_test():
        script = f"module load cuda numeric; nvcc {repository_clone}/tests/data/cudnn_version.cu -lcudnn; ./a.out"
        assert "cuDNN 9" in run_with_modules(prefix, f"{script}; python -c 'import sklearn'")

    return run_smoke_test


@pytest.fixture(autouse=True)
def _remove_venv_from_path(monkeypatch):
    search_path = [directory for directory in os.get_exec_path() if Path(directory) != Path(sys.executable).parent]
    monkeypatch.setenv("PATH", os.pathsep.join(search_path))


def test_wheel_built_from_sdist_applies_inventory(
    repository_clone, tmp_path, create_venv, write_inventory, run_command, assert_stack_works
):
    run_command(*UV, "build", "--out-dir", tmp_path / "dist", repository_clone)
    bin_directory = create_venv(*tmp_path.glob("dist/*.whl"))
    assert "warning" not in run_command(bin_directory / "gpufleet", "apply", "-i", write_inventory()).lower()
    assert "changed=0" in run_command(
        bin_directory / "ansible-playbook", "-i", write_inventory(), "gpufleet.stack.site"
    )
    assert_stack_works()
    run_command(bin_directory / "gpufleet", "init", "new", "--example", "shared-server")
    run_command(bin_directory / "gpufleet", "report", "--offline", "-i", "new", "-o", "report.html")
    run_command(bin_directory / "gpufleet", "guide", "-i", "new", "-o", "guide")


def test_git_install_applies_inventory_with_oldest_host_python(
    repository_clone, create_venv, install_python, write_inventory, run_command, assert_stack_works
):
    bin_directory = create_venv(f"gpufleet @ git+{repository_clone.as_uri()}")
    run_command(
        bin_directory / "gpufleet",
        "apply",
        "-i",
        write_inventory(),
        "-e",
        f"ansible_python_interpreter={install_python('3.9')}",
    )
    assert_stack_works()


def test_galaxy_tarball_applies_inventory(
    repository_clone, tmp_path, create_venv, write_inventory, run_command, assert_stack_works, monkeypatch
):
    monkeypatch.setenv("ANSIBLE_HOME", str(tmp_path / "ansible"))
    bin_directory = create_venv("ansible-core>=2.22.1,<2.23", "cryptography<51")
    run_command(bin_directory / "ansible-galaxy", "collection", "build", repository_clone)
    run_command(bin_directory / "ansible-galaxy", "collection", "install", "--offline", *tmp_path.glob("*.tar.gz"))
    requirements = tmp_path / "ansible/collections/ansible_collections/gpufleet/stack/requirements.txt"
    playbook = (bin_directory / "ansible-playbook", "-i", write_inventory(), "gpufleet.stack.site")

    assert f"install -r {requirements}" in run_command(*playbook, expected_status=1)
    run_command(*UV, "pip", "install", "--python", bin_directory.parent, "-r", requirements)
    assert "warning" not in run_command(*playbook).lower()
    assert_stack_works()
    assert "gpufleet_envs" in run_command(bin_directory / "ansible-doc", "-t", "role", "gpufleet.stack.envs")
    assert "micromamba" in run_command(bin_directory / "ansible-doc", "gpufleet.stack.prefixes")


def test_tarball_requirements_are_subset_of_wheel_dependencies(repository_clone):
    dependencies = tomllib.loads((repository_clone / "pyproject.toml").read_text())["project"]["dependencies"]
    requirements = [
        line for line in (repository_clone / "requirements.txt").read_text().splitlines() if not line.startswith("#")
    ]
    assert set(requirements) <= set(dependencies)
