"""These tests modify installed environments and check their repair."""

from tests.integration.environments.local_site import get_package_version


def test_repair_keeps_user_installed_packages(local_site, build_venv_config, server_url, prefix, run_with_modules):
    env_config = build_venv_config("labkit==2.0")
    local_site.apply_changes(envs=env_config)
    run_with_modules(prefix, f"module load a; pip install --index-url {server_url}/simple extra labkit==1.0")

    assert local_site.apply_changes(envs=env_config) == ["repair env a: labkit"]
    assert [path.name for path in local_site.get_active_generation().glob("lib/*/site-packages/labkit-*")] == [
        "labkit-2.0.dist-info"
    ]
    assert (
        "1.0"
        in next(
            local_site.get_active_generation().glob(".gpufleet/set-aside/labkit-1.0/lib/*/*/labkit/late.py")
        ).read_text()
    )
    assert (get_package_version(run_with_modules, prefix), get_package_version(run_with_modules, prefix, "extra")) == (
        "2.0",
        "1.0",
    )

    (local_site.get_active_generation() / ".gpufleet/manifest.json").unlink()
    assert local_site.apply_changes(envs=env_config) == ["repair env a: labkit, pip"]
    assert local_site.apply_changes(envs=env_config) == []
    assert get_package_version(run_with_modules, prefix, "extra") == "1.0"

    local_site.apply_changes(envs=build_venv_config("labkit==1.0"))
    assert "Someone added extra 1.0 to env a" in local_site.notices[0]


def test_repair_restores_replaced_and_edited_conda_packages(local_site, prefix, run_with_modules, run_command):
    env_config = {"name": "a", "python": "3.12", "conda": "six"}
    local_site.apply_changes(envs=env_config)
    run_command(local_site.get_active_generation() / "bin/pip", "install", "--no-cache-dir", "six==1.15.0")
    with (local_site.get_active_generation() / "lib/python3.12/this.py").open("a") as file:
        file.write("raise SystemExit('edited')")

    assert local_site.apply_changes(envs=env_config) == ["repair env a: python, six"]
    assert len(list(local_site.get_active_generation().glob("lib/python3.12/site-packages/six-*"))) == 1
    run_with_modules(prefix, "module load a; python -c 'import six, this; assert six.__version__ != \"1.15.0\"'")


def test_edited_file_does_not_propagate_to_next_generation(local_site, build_venv_config, prefix, run_with_modules):
    local_site.apply_changes(envs=build_venv_config("labkit==2.0"))
    with next(local_site.get_active_generation().glob("lib/*/site-packages/labkit/__init__.py")).open("a") as file:
        file.write("version = 'edited'")
    local_site.apply_changes(envs=build_venv_config("labkit==2.0", "extra"))
    assert get_package_version(run_with_modules, prefix) == "2.0"
