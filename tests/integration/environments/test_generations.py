"""These tests cover the generations of an environment: updates, rollback and pruning."""

import json
import shutil
import subprocess

import pytest

import gpufleet
from ansible_collections.gpufleet.stack.plugins.module_utils._core import host_context
from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.cleanup import prune
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.integration import packages
from tests.integration.environments.local_site import ARCH, get_package_version


def test_update_keeps_generation_of_running_job_and_diffs_only_changes(
    local_site, build_venv_config, prefix, run_with_modules
):
    local_site.apply_changes(envs=build_venv_config("labkit==1.0", "extra"))
    program = "import labkit; print(flush=True); input(); import labkit.late, extra.late; print(labkit.late.version)"
    argv = [prefix / ARCH / "envs/a/bin/python", "-c", program]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        assert local_site.apply_changes(envs=build_venv_config("labkit==2.0", "extra")) == [
            "build env a: labkit 1.0 -> 2.0"
        ]
        assert process.communicate("\n")[0] == "1.0\n"
    assert (local_site.changes[0].before, local_site.changes[0].after) == ("labkit 1.0 pip\n", "labkit 2.0 pip\n")
    assert get_package_version(run_with_modules, prefix) == "2.0"


def test_module_unload_removes_loaded_generation_after_update(local_site, build_venv_config, prefix, run_with_modules):
    local_site.apply_changes(envs=build_venv_config("labkit==1.0"))
    module = prefix / ARCH / "modules/a"
    shutil.copy(module, prefix / "first")
    local_site.apply_changes(envs=build_venv_config("labkit==2.0"))
    shutil.move(module, prefix / "second")
    script = f"cp {prefix}/first {module}; module load a; cp {prefix}/second {module}; module unload a; echo $PATH"
    assert "generations/envs" not in run_with_modules(prefix, script)


def test_failed_import_or_hash_mismatch_keeps_active_generation(
    local_site, build_venv_config, prefix, run_with_modules, tmp_path
):
    local_site.apply_changes(envs=build_venv_config("labkit==1.0"))
    with pytest.raises(HostError, match=r"(?s)`import labkit` fails.*a broken release"):
        local_site.apply_changes(envs=build_venv_config("labkit==3.0"))
    packages.write_wheel(tmp_path / "www/simple", "swapped", "1.0")
    local_site.plan_host(envs=build_venv_config("swapped"))
    packages.write_wheel(tmp_path / "www/simple", "swapped", "1.0", "other = 'code'")
    with pytest.raises(HostError, match="Hash mismatch"):
        local_site.apply_changes(envs=build_venv_config("swapped"))
    assert get_package_version(run_with_modules, prefix) == "1.0"
    assert local_site.apply_changes(envs=build_venv_config("labkit==3.0", imports="json")) == [
        "build env a: labkit 1.0 -> 3.0"
    ]


def test_prune_keeps_generation_of_pure_python_job(local_site, build_venv_config, prefix):
    """One job refers to its generation only in environment variables, and the other only through the symlink."""
    (prefix / "cache").unlink()  # prune would empty the shared cache
    program = "print(flush=True); input(); import labkit.late; print(labkit.late.version)"
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(prefix.parent)}

    def start_job(command):
        argv = ["bash", "-c", f"source {prefix}/init.sh; {command} -c '{program}'"]
        job = subprocess.Popen(argv, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        job.stdout.readline()
        return job

    def run_prune():
        for change in list(
            prune.plan_prune_changes(
                HostContext(host_context.HostSettings(str(prefix))), prune.PruneSpec((), retention_days=0)
            )
        ):
            change.apply()

    local_site.apply_changes(envs=build_venv_config("labkit==1.0"))
    with start_job("module load a; exec python") as module_job:
        local_site.apply_changes(envs=build_venv_config("labkit==2.0"))
        with start_job(f"exec {prefix}/{ARCH}/envs/a/bin/python") as link_job:
            local_site.apply_changes(envs=build_venv_config("extra"))
            run_prune()
            assert [job.communicate("\n")[0] for job in (module_job, link_job)] == ["1.0\n", "2.0\n"]
    run_prune()
    assert list((prefix / ARCH / "generations/envs").glob("[!.]*")) == [local_site.get_active_generation()]


def test_rollback_state_absent_and_prune(
    local_site, write_inventory, build_venv_config, prefix, run_with_modules, run_command
):
    (prefix / "cache").unlink()  # prune would empty the shared cache
    other_config = build_venv_config(name="other")
    local_site.apply_changes(envs=[build_venv_config("labkit==1.0"), other_config])
    with pytest.raises(HostError):
        local_site.apply_changes(envs=[build_venv_config("labkit==3.0"), other_config])
    local_site.apply_changes(envs=[build_venv_config("labkit==2.0"), other_config])
    inventory = write_inventory(envs=[build_venv_config("labkit==2.0"), build_venv_config("extra", name="other")])

    assert gpufleet.rollback(inventory, "env:a", check=True).ok
    assert get_package_version(run_with_modules, prefix) == "2.0"
    result = json.loads(
        run_command("gpufleet", "rollback", "-i", inventory, "env:a", "--json", stderr=subprocess.DEVNULL)
    )
    assert result["hosts"]["localhost"]["changes"][0] == "switch env a: labkit 2.0 -> 1.0"
    # the switch, its symlink and its modulefile; "other" is unchanged
    assert len(result["hosts"]["localhost"]["changes"]) == 3
    assert get_package_version(run_with_modules, prefix) == "1.0"
    assert [
        finding.code for finding in local_site.plan_host(envs=[build_venv_config("labkit==2.0"), other_config]).findings
    ] == ["rolled-back"]
    assert "No earlier generation" in gpufleet.rollback(inventory, "env:a").errors[0]

    envs = [build_venv_config("labkit==2.0"), {"name": "other", "state": "absent"}]
    assert local_site.apply_changes(envs=envs) == []
    remaining_names = [
        path.name for directory in ("envs", "modules") for path in (prefix / ARCH / directory).glob("[!.]*")
    ]
    assert remaining_names == ["a", "a"]
    assert gpufleet.prune(write_inventory(envs=envs)).hosts["localhost"].changes == ()
    assert gpufleet.prune(inventory, days=0).ok
    assert list((prefix / ARCH / "generations/envs").glob("[!.]*")) == [local_site.get_active_generation()]
    local_site.apply_changes(envs=envs)
    assert local_site.changes == []
    assert get_package_version(run_with_modules, prefix) == "1.0"
