"""These tests use toolkits in shells and jobs, through the site's existing Lmod or Environment Modules."""

import shlex

import pytest

testinfra_hosts = ["lmod", "tcl"]

PRINT_VERSIONS_COMMAND = (
    'nvcc --version; cat "$CUDNN_HOME/lib64/libcudnn.so" "$NCCL_HOME/lib/libnccl.so"; echo " $EDITOR $KERAS_HOME"'
)
EXPECTED_VERSIONS = "Cuda compilation tools, release 9.0.176\n7.3.12.2.13 nano /home/user1/keras\n"
SWITCH_TOOLKIT_COMMAND = "module unload env/site; module load cuda/9.2; nvcc --version"


def build_login_shell_command(shell, script):
    return f'env -i HOME="$HOME" USER="$USER" {shell} -lc {shlex.quote(script)}'


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_login_shell_loads_bundle_with_site_module_command(run_as_user, shell):
    process = run_as_user("user1", build_login_shell_command(shell, f"{PRINT_VERSIONS_COMMAND}; echo $MODULESHOME"))
    assert process.stdout.startswith(EXPECTED_VERSIONS + "/usr/share/")


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_site_default_module_is_kept(run_as_user, shell):
    process = run_as_user("user1", build_login_shell_command(shell, "module purge; module load cuda; echo $CUDA_HOME"))
    assert process.stdout == "/sw/compiler/cuda-8.0\n"


def test_tcsh_login_has_modules(run_as_user):
    commands = "printenv KERAS_HOME\nprintenv MODULESHOME\nmodule unload env/site\nmodule load cuda/9.2\nnvcc --version"
    output = run_as_user("user1", f'echo {shlex.quote(commands)} | env -i HOME="$HOME" USER="$USER" tcsh -l').stdout
    assert "/home/user1/keras\n/usr/share/" in output
    assert "release 9.2.148" in output


@pytest.mark.parametrize("export", ["ALL", "NONE"])
def test_sbatch_wrap_has_module_command(run_as_user, export):
    submit_command = (
        f"sbatch --wait --quiet --export={export} --output=wrap.out --wrap {shlex.quote(SWITCH_TOOLKIT_COMMAND)}"
    )
    assert "release 9.2.148" in run_as_user("user1", f"{submit_command}; cat wrap.out", timeout=180).stdout


@pytest.mark.parametrize(
    ("shell", "export"), [("bash", "ALL"), ("bash -l", "ALL"), ("zsh", "ALL"), ("bash", "NONE"), ("bash -l", "NONE")]
)
def test_batch_job_has_modules(run_as_user, shell, export):
    script = (
        f"#!/bin/{shell}\n#SBATCH --export={export} --output=job.out\nset -eu\n"
        f"{PRINT_VERSIONS_COMMAND}\n{SWITCH_TOOLKIT_COMMAND}\n"
    )
    process = run_as_user(
        "user1", f"echo {shlex.quote(script)} > job; sbatch --wait --quiet job; cat job.out", timeout=180
    )
    lines = [line for line in process.stdout.splitlines() if "release" in line or "keras" in line]
    assert lines == [*EXPECTED_VERSIONS.splitlines(), "Cuda compilation tools, release 9.2.148"], process.stdout
