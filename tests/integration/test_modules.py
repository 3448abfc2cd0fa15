"""These tests use one prefix for x86 and Arm through real Lmod and Environment Modules, in bash, zsh, sh and tcsh.

The Arm node is simulated on the local machine: `uname` reports aarch64, the x86 Lmod refuses to run, and the tclsh of
the Arm prefix is replaced with an x86 build.
"""

import asyncio
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import rattler
import yaml

import gpufleet
from tests.integration.conftest import REPOSITORY_ROOT

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="simulates an x86 login node")

VALUE_WITH_METACHARACTERS = """a "b" 'c' [exit] {d \\ `id` ;"""
CSH_SAFE_PUNCTUATION = r"""a  "#$%&'()*+,-./:;<=>?@\]^_`id`|~"""
MODULES = [
    {"name": "arch_gpu", "arch": "x86_64"},
    {"name": "arch_gpu_sc", "arch": "aarch64"},
    {"name": "zstd/1", "conda": "zstd", "programs": "zstd"},
    {"name": "x86-only", "targets": "login", "environment": {"ONLY": "x86"}},
    {"name": "arm-only", "targets": "gh200", "environment": {"ONLY": "arm"}},
    {"name": "lib/2", "environment": {"LIB": "/ours/2"}},
    {"name": "lib/3", "environment": {"LIB": "/ours/3"}},
    {"name": "punctuation", "environment": {"TEXT": CSH_SAFE_PUNCTUATION.replace("$", "$$"), "BRACES": "{a,id}!"}},
    {"name": "patterns", "environment": {"GLOB": "[a-z]*", "STACK": "=-"}},
    {"name": "greeting", "environment": {"GREETING": "hello"}, "at_login": True},
    {
        "name": "env/site",
        "loads": ["zstd/1", "lib/2"],
        "environment": {
            "KERAS_HOME": "$WORK",
            "PLUGINS": "${LIB}/$$x",
            "PATH": "$PATH:~/programs",
            "TEXT": VALUE_WITH_METACHARACTERS,
        },
    },
]
PRINT_ARCH_FUNCTION = 'tree() { grep -oE "(x86_64|aarch64)" "$(command -v zstd)" | sort -u; }'
MODULE_SYSTEMS = ("own", "lmod", "tcl")


@dataclass
class FakeCluster:
    """A FakeCluster holds the inventory, the prefix and the site's module systems in `directory`."""

    directory: Path

    @property
    def prefix(self):
        return self.directory / "prefix"

    def apply_modules(self, modules):
        """Declare `modules` for both architectures, apply them, assert success, and return the result."""
        targets = [{"name": "login"}, {"name": "gh200", "gpus": "GH200", "arch": "aarch64", "driver": "580"}]
        variables = {"scope": "user", "prefix": str(self.prefix), "targets": targets, "modules": modules}
        text = yaml.safe_dump({f"gpufleet_{name}": value for name, value in variables.items()})
        (self.directory / "site/group_vars/workstation.yml").write_text(text)
        result = gpufleet.apply(self.directory / "site")
        assert result.ok, result
        return result

    def run_shell(self, script, module_system="own", shell="bash", preamble="", **variables):
        """Run `script` in `shell` and return its output lines.

        It runs after the init file of the site's `module_system`, if any, and gpufleet's init.sh.
        """
        init_path = {"lmod": self.directory / "lmod/lmod/lmod/init", "tcl": self.directory / "tcl/init"}.get(
            module_system
        )
        site_init_command = f". {init_path}/{shell}; module use {self.directory}/site-modules" if init_path else ""
        environment = {"PATH": f"{self.directory}/bin:/usr/bin:/bin", "HOME": str(self.directory), "LANG": "C.UTF-8"}
        full_script = "\n".join(
            [site_init_command, preamble, "set -eu", f". {self.prefix}/init.sh", PRINT_ARCH_FUNCTION, script]
        )
        process = subprocess.run(
            [shell, "-c", full_script], env=environment | variables, capture_output=True, text=True, check=False
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout.splitlines()

    def run_tcsh(self, commands, module_system):
        """Run `commands` in tcsh and return the completed process.

        They run after the init file of the site's `module_system`, if any, and gpufleet's init.csh.
        """
        init_path = {"lmod": self.directory / "lmod/lmod/lmod/init/csh", "tcl": self.directory / "tcl/init/tcsh"}.get(
            module_system
        )
        write_script(
            self.directory / "test.csh",
            f"{f'source {init_path}' if init_path else ''}\nsource {self.prefix}/init.csh\n{commands}\n",
        )
        environment = {"PATH": f"{self.directory}/bin:/usr/bin:/bin", "HOME": str(self.directory), "LANG": "C.UTF-8"}
        argv = ["tcsh", "-f", self.directory / "test.csh"]
        return subprocess.run(argv, env=environment, capture_output=True, text=True, check=True)

    def run_job(self, script, module_system="own", submit_script="", shell_command="bash"):
        """Run `script` on the Arm node and return its output lines.

        As with sbatch, it inherits the environment that `submit_script` leaves on the login node.
        """
        return self.run_shell(
            f'{submit_script}\nMACHINE=aarch64 {shell_command} -ec "$JOB"',
            module_system,
            JOB=f"{PRINT_ARCH_FUNCTION}\n{script}",
        )


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture(scope="module")
def cluster(shared_directory):
    cluster = FakeCluster(shared_directory / "modules")
    shutil.copytree(
        REPOSITORY_ROOT / "inventories/local", cluster.directory / "site", ignore=shutil.ignore_patterns("locks")
    )
    cluster.apply_modules(MODULES)

    async def install_packages(module_system, *names):
        records = await rattler.solve(["conda-forge"], names, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, cluster.directory / module_system, show_progress=False)

    asyncio.run(install_packages("lmod", "lmod"))
    asyncio.run(install_packages("tcl", "environment-modules", "zsh", "tcsh"))
    write_script(cluster.directory / "bin/uname", '#!/bin/sh\necho "${MACHINE:-x86_64}"\n')
    for shell in ("zsh", "tcsh"):
        (cluster.directory / "bin" / shell).symlink_to(cluster.directory / "tcl/bin" / shell)
    for version in ("1.9", "1.10"):
        write_script(cluster.directory / "site-modules/lib" / version, f"#%Module\nsetenv LIB /site/{version}\n")

    tclsh = cluster.prefix / "aarch64/tools/lmod/bin/tclsh"
    assert tclsh.read_bytes()[18] == 183  # EM_AARCH64
    tclsh.unlink()
    tclsh.symlink_to(cluster.directory / "tcl/bin/tclsh")
    lmod = cluster.prefix / "x86_64/tools/lmod/lmod/lmod/libexec/lmod"
    real_lmod = lmod.rename(lmod.with_name("lmod.real"))
    write_script(lmod, f'#!/bin/sh\n[ "$(uname -m)" = x86_64 ] || exit 126\nexec {real_lmod} "$@"\n')
    yield cluster
    shutil.rmtree(cluster.directory)


@pytest.mark.parametrize("shell", ["bash", "zsh", "sh"])
@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
def test_bundle_sets_variables_and_unload_restores_them(cluster, module_system, shell):
    print_command = 'printf "%s\\n" "${KERAS_HOME-none}" "${PLUGINS-none}" "${TEXT-none}" "${PATH##*:}" "$GREETING"'
    commands = (
        f"was=$PATH; module load env/site; {print_command}; tree; "
        f'module unload env/site; {print_command}; test "$PATH" = "$was"'
    )
    assert cluster.run_shell(commands, module_system, shell, WORK="/work/a b") == [
        *("/work/a b", "/ours/2/$x", VALUE_WITH_METACHARACTERS, f"{cluster.directory}/programs", "hello", "x86_64"),
        *("none", "none", "none", f"{cluster.prefix}/x86_64/bin", "hello"),
    ]


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
def test_variable_that_references_unset_variable_is_skipped(cluster, module_system):
    *output, value = cluster.run_shell(
        'module load env/site >$HOME/said 2>&1; cat $HOME/said; echo "${KERAS_HOME-none}"', module_system
    )
    assert (value, "it needs $WORK" in " ".join(output)) == ("none", True)


def test_tool_module_exposes_only_declared_programs(cluster):
    version, program_names = cluster.run_shell('module load zstd; zstd --version; ls "$(dirname "$(command -v zstd)")"')
    assert ("Zstandard" in version, program_names) == (True, "zstd")


@pytest.mark.parametrize(
    ("module_system", "expected_default"), [("own", "/ours/2"), ("lmod", "/site/1.10"), ("tcl", "/site/1.10")]
)
def test_default_is_site_version_or_first_declared(cluster, module_system, expected_default):
    commands = "module load lib; echo $LIB; module unload lib; module load lib/3; echo $LIB"
    assert cluster.run_shell(commands, module_system) == [expected_default, "/ours/3"]


@pytest.mark.parametrize("module_system", ["lmod", "tcl"])
def test_site_version_file_keeps_its_default(cluster, module_system):
    version_file = cluster.directory / "site-modules/lib/.version"
    version_file.write_text("#%Module\nset ModulesVersion 1.9\n")
    try:
        assert cluster.run_shell("module load lib; echo $LIB", module_system) == ["/site/1.9"]
    finally:
        version_file.unlink()


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
@pytest.mark.parametrize("selector", ["", "module load arch_gpu_sc"])
@pytest.mark.parametrize("submit_script", ["", "module load arch_gpu zstd"])
def test_job_submitted_from_x86_uses_arm_prefix(cluster, module_system, selector, submit_script):
    commands = f'{selector}\nmodule load zstd arm-only; tree; echo $ONLY $GREETING; echo "$PATH" | grep -c x86_64 || :'
    assert cluster.run_job(commands, module_system, submit_script) == ["aarch64", "arm hello", "0"]


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
def test_modules_loaded_at_submission_switch_to_arm_prefix(cluster, module_system):
    assert cluster.run_job("tree; echo $PLUGINS", module_system, "module load env/site") == ["aarch64", "/ours/2/$x"]


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
def test_interactive_shell_on_node_uses_arm_prefix(cluster, module_system):
    """An interactive shell does not read BASH_ENV, and has only the inherited shell function."""
    assert cluster.run_job("module load zstd; tree", module_system, shell_command="env -u BASH_ENV bash") == ["aarch64"]


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
@pytest.mark.parametrize("shell", ["zsh", "sh"])
def test_zsh_and_sh_jobs_switch_prefix_by_sourcing_init(cluster, module_system, shell):
    assert cluster.run_job(f". {cluster.prefix}/init.sh; tree", module_system, "module load zstd", shell) == ["aarch64"]


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
@pytest.mark.parametrize(
    ("machine", "command"), [("x86_64", "module load"), ("aarch64", "module load"), ("x86_64", "ml")]
)
def test_dash_script_inherits_module_command(cluster, module_system, machine, command):
    job = f'{PRINT_ARCH_FUNCTION}\n{command} zstd && tree; echo "$1"'
    assert cluster.run_shell(f'MACHINE={machine} dash -euc "$JOB" job argument', module_system, JOB=job) == [
        machine,
        "argument",
    ]


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
def test_tcsh_loads_and_unloads_modules(cluster, module_system):
    commands = "printenv GREETING\nml lib/3\nprintenv LIB\nmodule unload lib/3\necho $?LIB"
    assert cluster.run_tcsh(commands, module_system).stdout.splitlines() == ["hello", "/ours/3", "0"]


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
def test_punctuation_in_value_is_never_executed(cluster, module_system):
    expected = [CSH_SAFE_PUNCTUATION, "{a,id}!"]
    assert cluster.run_shell("module load punctuation; printenv TEXT BRACES", module_system) == expected
    process = cluster.run_tcsh("module load punctuation\nprintenv TEXT\necho $?BRACES", module_system)
    assert process.stdout.splitlines() == [CSH_SAFE_PUNCTUATION, "0"]
    assert "BRACES is not set" in process.stderr
    assert cluster.run_tcsh("module load patterns\necho $?GLOB $?STACK", module_system).stdout == "0 0\n"


def test_site_lmod_that_cannot_run_on_node_is_replaced(cluster):
    assert cluster.run_job("module load zstd; tree", "lmod", "export LMOD_CMD=/bin/false") == ["aarch64"]


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
def test_selector_switches_prefix_until_unloaded(cluster, module_system):
    commands = """
        module load arch_gpu_sc; module load zstd arm-only; tree; module unload zstd arm-only
        module load x86-only || echo refused
        module load arch_gpu; module load zstd; tree; module unload zstd
        module load arch_gpu_sc; module purge; module load zstd; tree"""
    assert cluster.run_shell(commands, module_system) == ["aarch64", "refused", "x86_64", "x86_64"]


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
def test_modules_survive_login_shell_that_resets_path(cluster, module_system):
    commands = f"module load zstd; PATH={cluster.directory}/bin:/usr/bin:/bin; . {cluster.prefix}/init.sh; tree"
    assert cluster.run_shell(commands, module_system) == ["x86_64"]


def test_existing_bash_env_is_still_sourced(cluster):
    write_script(cluster.directory / "earlier", "EARLIER=read\n")
    commands = f". {cluster.prefix}/init.sh; bash -c 'echo $EARLIER'"
    assert cluster.run_shell(commands, preamble=f"export BASH_ENV={cluster.directory}/earlier") == ["read"]


@pytest.fixture(scope="module")
def accented_cluster(cluster):
    cluster.apply_modules([*MODULES, {"name": "visió/1", "loads": "lib/2", "environment": {"TEXT": "é 名 $WORK"}}])
    return cluster


@pytest.mark.parametrize("shell", ["bash", "zsh"])
@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
def test_home_with_space_and_accent_expands_in_variable(cluster, module_system, shell):
    home = f"{cluster.directory}/José Díaz"
    assert cluster.run_shell('module load env/site; echo "${PATH##*:}"', module_system, shell, HOME=home) == [
        f"{home}/programs"
    ]


@pytest.mark.parametrize("module_system", MODULE_SYSTEMS)
def test_module_with_accented_name_and_values_loads(accented_cluster, module_system):
    assert accented_cluster.run_shell('module load visió; echo "$TEXT"', module_system, WORK="ü") == ["é 名 ü"]


@pytest.mark.parametrize("module_system", ["own", "tcl"])
def test_module_with_accented_name_unloads(accented_cluster, module_system):
    """A site's Lmod is excluded, since it cannot always unload such a module."""
    assert accented_cluster.run_shell("ml visió; ml -visió; echo ${TEXT-none}", module_system, WORK="ü") == ["none"]


def test_removing_default_promotes_next_version(cluster):
    absent_names = ("lib/2", "env/site", "greeting", "zstd/1")
    modules = [{**module, "state": "absent"} if module["name"] in absent_names else module for module in MODULES]
    cluster.apply_modules(modules)
    assert not any(host.changes for host in cluster.apply_modules(modules).hosts.values())
    assert cluster.run_shell("module load lib; echo $LIB ${GREETING-none}") == ["/ours/3 none"]
    remaining_names = {path.name for path in (cluster.prefix / "x86_64/modules").iterdir() if "visió" not in path.name}
    assert remaining_names == {".keep", "x86-only", "lib", "punctuation", "patterns"}
