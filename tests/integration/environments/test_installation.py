"""These tests cover what an installation produces: packages from each source, bytecode and permissions."""

import json
import os
import shutil
import sys

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.integration import packages
from tests.integration.environments.local_site import ARCH, PYTHON_VERSION, get_package_version


def test_environment_file_with_channel_git_and_find_links(local_site, server_url, tmp_path, prefix, run_with_modules):
    scripts = {
        "etc/conda/activate.d/lab.sh": 'export LAB_DATA="$CONDA_PREFIX/data"',
        "etc/conda/deactivate.d/lab.sh": "unset LAB_DATA",
    }
    packages.write_conda_channel(tmp_path / "www/lab", "lab-data", scripts)
    packages.create_project_commit(tmp_path / "mine", "mine", "version = 'first'")
    pip = [f"-f {server_url}/simple/labkit/", "labkit<3", f"git+file://{tmp_path}/mine@main", "packaging==24.0"]
    pip += [f"{server_url}/simple/extra/extra-1.0-py3-none-any.whl"]
    document = {
        "channels": [f"{server_url}/lab", "defaults"],
        "dependencies": ["python=3.12", "lab-data", {"pip": pip}],
    }
    (local_site.directory / "environment.yml").write_text(json.dumps(document))
    env_config = {"name": "a", "file": "environment.yml", "variables": {"NOTE": "[a] $b 'c'"}}
    conda = {"name": "anaconda3/2024.10"}

    assert local_site.apply_changes(envs=env_config, conda=conda) == ["build env a"]
    local_site.apply_changes(envs=env_config, conda=conda)
    assert local_site.changes == []
    print_command = (
        'echo "$LAB_DATA $NOTE"; python -c "import labkit, mine, extra, packaging as p; print(p.__version__)"'
    )
    for activation in (
        "module load a",
        "module load anaconda3; conda activate a",
        "module load anaconda3; . activate a",
    ):
        assert (
            run_with_modules(prefix, f"{activation}; {print_command}")
            == f"{local_site.get_active_generation()}/data [a] $b 'c'\n24.0\n"
        )
    assert (
        run_with_modules(prefix, 'module load a; module unload a; echo "${LAB_DATA-gone} ${NOTE-gone}"')
        == "gone gone\n"
    )
    assert (
        run_with_modules(prefix, "module load anaconda3; bash -ec 'conda activate a; which python'")
        == f"{local_site.get_active_generation()}/bin/python\n"
    )

    packages.create_project_commit(tmp_path / "mine", "mine", "version = 'second'")
    assert local_site.apply_changes(envs={**env_config, "pip": "six==1.17.0"}) == ["build env a: +six 1.17.0"]
    assert get_package_version(run_with_modules, prefix, "mine") == "first"
    local_site.apply_changes(envs=env_config, update=["a"])
    assert get_package_version(run_with_modules, prefix, "mine") == "second"


def test_paths_and_names_with_spaces_and_accents(local_site, prefix, tmp_path, run_with_modules, monkeypatch):
    local_site.prefix = prefix / "a-prèfix-that-is-too-long-for-conda-to-name-in-a-shebang"
    local_site.prefix.mkdir()
    (local_site.prefix / "cache").symlink_to(prefix / "cache")
    (tmp_path / "my pythón").mkdir()
    (python := tmp_path / "my pythón/python3").symlink_to(os.path.realpath(sys.executable))
    monkeypatch.setenv("UV_TORCH_BACKEND", "none that uv knows")
    envs = [
        {"name": "visió", "python": "3.12", "pip": "tabulate", "variables": {"DATA": "/my dätä"}},
        {"name": "b", "kind": "venv", "python": PYTHON_VERSION, "interpreter": str(python), "pip": "tabulate"},
    ]
    variables = {"envs": envs, "conda": {}, "scratch": f"{tmp_path}/my scrätch"}

    assert local_site.apply_changes(**variables) == ["build env visió", "build env b"]
    local_site.apply_changes(**variables)
    assert local_site.changes == []
    print_command = "echo a | tabulate -f plain; which tabulate"
    for activation, name in (
        ("module load visió", "visió"),
        ("module load conda; conda activate visió", "visió"),
        ("module load b", "b"),
    ):
        assert (
            run_with_modules(local_site.prefix, f"{activation}; {print_command}")
            == f"a\n{local_site.get_active_generation(name)}/bin/tabulate\n"
        )
    steps = 'ml visió conda; echo "$DATA"; module purge; echo "${DATA-none} ${LOADEDMODULES-none}"'
    assert run_with_modules(local_site.prefix, steps) == "/my dätä\nnone none\n"


def test_conda_package_with_hash_mismatch_is_rejected(local_site, server_url, tmp_path):
    packages.write_conda_channel(tmp_path / "www/lab", "lab-data", {"data": "locked"})
    env_config = {"name": "a", "python": "3.12", "conda": f"{server_url}/lab::lab-data"}
    local_site.plan_host(envs=env_config)
    shutil.rmtree(tmp_path / "www/lab")
    packages.write_conda_channel(tmp_path / "www/lab", "lab-data", {"data": "swapped"})
    with pytest.raises(HostError, match=r"(?i)sha256|checksum"):
        local_site.apply_changes(envs=env_config)


def test_cached_packages_have_valid_bytecode(local_site, build_venv_config, prefix, run_with_modules):
    local_site.apply_changes(envs=build_venv_config("labkit==2.0"))
    local_site.apply_changes(envs=build_venv_config("labkit==2.0", "extra"))
    bytecode_path = next(local_site.get_active_generation().glob("lib/*/site-packages/labkit/__pycache__/late.*.pyc"))
    assert bytecode_path.stat().st_nlink >= 3
    assert f"{bytecode_path} matches" in run_with_modules(prefix, "module load a; python -v -c 'import labkit.late'")


@pytest.mark.skipif(ARCH != "x86_64", reason="it installs for aarch64 from x86_64")
@pytest.mark.parametrize("kind", ["conda", "venv"])
def test_environment_installs_for_another_architecture(local_site, prefix, kind, tmp_path, monkeypatch):
    (python := tmp_path / "my python").symlink_to(os.path.realpath(sys.executable))
    monkeypatch.setattr(sys, "executable", str(python))  # uv then starts its scripts through sh
    variables = {
        "scratch": f"{tmp_path}/my scratch",
        "targets": {"name": "arm", "arch": "aarch64", "gpus": []},
        "envs": {"name": "a", "kind": kind, "python": "3.12", "pip": ["markupsafe", "tabulate"], "targets": "arm"},
    }
    assert local_site.apply_changes(**variables) == ["build env a"]
    env = (prefix / "aarch64/envs/a").resolve()
    [extension] = env.glob("lib/python3.12/site-packages/markupsafe/*.so")
    assert {path.read_bytes()[18] for path in (extension, env / "bin/python")} == {0xB7}  # EM_AARCH64
    assert (env / "bin/tabulate").read_text().startswith(f"#!{env}/bin/python\n")
    compile((env / "bin/tabulate").read_text(), "tabulate", "exec")
    extension.unlink()
    assert local_site.apply_changes(**variables) == ["repair env a: markupsafe"]
    assert extension.exists()
    assert local_site.apply_changes(**variables) == []


def test_only_owner_can_write_regardless_of_umask(local_site, build_venv_config, prefix, run_command):
    envs = [{"name": "b", "python": "3.12", "pip": "tabulate"}, build_venv_config("labkit==1.0")]
    find_wrong_modes = ["find", f"{prefix}/", f"{prefix}/cache/", "!", "-type", "l", "-perm", "/022"]
    umask = os.umask(0o077)
    try:
        local_site.apply_changes(envs=envs)
    finally:
        os.umask(umask)
    assert run_command(*find_wrong_modes) == ""
    assert run_command("find", prefix / ARCH, "!", "-perm", "-444") == ""

    run_command("chmod", "-R", "g+w,o-rx", local_site.get_active_generation("b"))
    local_site.apply_changes(envs=envs)
    assert [change.summary for change in local_site.changes] == [
        f"repair the permissions in {prefix}",
        f"write {local_site.get_active_generation('b')}/etc/conda/env_vars.d/gpufleet.json",
    ]
    assert run_command(*find_wrong_modes) == ""
    assert run_command("find", prefix / ARCH, "!", "-perm", "-444") == ""
