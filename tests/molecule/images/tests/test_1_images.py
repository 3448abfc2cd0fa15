"""These tests run images as an unprivileged user, and install them from each kind of source."""

import base64

import pytest

testinfra_hosts = ["node1"]

LOAD_MODULE = "module load tensorflow &&"
X86_PREFIX, ARM_PREFIX = "/shared/sw/x86_64", "/shared/sw/aarch64"
PRINT_ARGUMENTS_COMMAND = """sh -c 'pwd; ls /mnt/hostname; for each; do echo "[$each]"; done; exit 7' sh"""


@pytest.fixture
def run_on_writer(fleet, host):
    """Return a function that runs `script` as root on the writer.

    It requests `host`, since pytest would otherwise reorder the tests that lack that fixture to run last.
    """
    return lambda script: fleet.run_as_root("login1", script)


@pytest.fixture(scope="module")
def source_directory(lab, tmp_path_factory):
    """Return a directory on the controller with a SIF file, and a definition file with a BOM and CRLF line endings."""
    directory = tmp_path_factory.mktemp("files")
    (directory / "copy.sif").write_bytes(
        base64.b64decode(lab.run_script("login1", f"base64 {X86_PREFIX}/images/*.sif").stdout)
    )
    (directory / "note.txt").write_text("from the controller\n")
    definition = f"""Bootstrap: docker
From: {lab.variables["lab_registry"]}/nvidia/pytorch:25.02-py3

%files
    note.txt /opt/note.txt
%post
    env > /opt/seen
"""
    (directory / "mine.def").write_text(definition, encoding="utf-8-sig", newline="\r\n")
    return directory


@pytest.mark.parametrize("wrapper", ["tensorflow-exec", "tensorflow-run"])
def test_wrapper_preserves_arguments_directory_and_exit_status(run_as_user, wrapper):
    process = run_as_user(
        "user1",
        f"""{LOAD_MODULE} cd /shared && DATA=/etc nice {wrapper} {PRINT_ARGUMENTS_COMMAND} 'a b' '$HOME' '"' ''""",
        check=False,
    )
    assert process.stdout.endswith('/shared\n/mnt/hostname\n[a b]\n[$HOME]\n["]\n[]\n')
    assert process.returncode == 7


def test_wrapper_ignores_user_site_and_keeps_user_settings(run_as_user):
    output = run_as_user("user1", f"{LOAD_MODULE} env").stdout.splitlines()
    assert {"PYTHONNOUSERSITE=1", "NOTE=it's $(not) `run`"} <= set(output)
    user_variables = "APPTAINERENV_NOTE=mine APPTAINER_BIND=/etc:/opt"
    assert run_as_user(
        "user1", f"{LOAD_MODULE} {user_variables} tensorflow-exec sh -c 'echo $NOTE; ls -d /opt/hostname /shared'"
    ).stdout == ("mine\n/opt/hostname\n/shared\n")


def test_user_pull_uses_own_key_and_scratch_directory(run_as_user, lab):
    image = f"docker://{lab.variables['lab_registry']}/nvidia/pytorch:25.02-py3"
    ca_certificate = (lab.directory / "ca.pem").read_text()
    pull_command = f"SSL_CERT_FILE=ca.pem APPTAINER_DEBUG=true apptainer pull --force own.sif {image}"
    stderr = run_as_user("user1", f"echo '{ca_certificate}' > ca.pem && {pull_command}").stderr
    assert "/var/tmp/apptainer-" in stderr
    assert " /tmp/" not in stderr
    find_command = "find /var/tmp/apptainer-* -printf '%m %u\\n'; find ~/.apptainer -path '*/cache/*' -type f"
    assert run_as_user("user1", find_command).stdout == "700 user1\n"
    assert "is denied" in run_as_user("user1", f"ngc-login --logout && {pull_command}", check=False).stderr


def test_owner_pulls_one_image_for_each_architecture(run_on_writer):
    for arch_prefix, name in ((X86_PREFIX, "amd64"), (ARM_PREFIX, "arm64")):
        assert name in run_on_writer(f"{X86_PREFIX}/bin/apptainer sif header {arch_prefix}/images/*.sif")
    assert (
        run_on_writer(
            "find /shared/sw ! -user swadmin; ls -A /tmp /var/tmp ~swadmin | grep -e apptainer -e gpufleet; :"
        )
        == ""
    )


def test_wrapper_uses_site_singularity_and_image_of_node_architecture(fleet, run_as_user):
    """A script that prints its arguments replaces the site's Singularity, and a fake `uname` reports an Arm CPU."""
    install_fake_template = "printf '#!/bin/sh\\necho %s\\n' > /usr/local/bin/%s && chmod +x /usr/local/bin/%s"
    fleet.run_as_root("node1", install_fake_template % ('"$@"', "singularity", "singularity"))
    try:
        assert f"--nv {X86_PREFIX}/images/" in run_as_user("user1", f"{LOAD_MODULE} env").stdout
        wrapper_path = run_as_user("user1", f"{LOAD_MODULE} command -v env").stdout.strip()
        fleet.run_as_root("node1", install_fake_template % ("aarch64", "uname", "uname"))
        assert f"--nv {ARM_PREFIX}/images/" in run_as_user("user1", wrapper_path).stdout
    finally:
        fleet.run_as_root("node1", "rm -f /usr/local/bin/singularity /usr/local/bin/uname")


def test_images_install_from_host_path_controller_file_and_definition(
    fleet, run_on_writer, run_as_user, lab, source_directory
):
    run_on_writer(f"cp {X86_PREFIX}/images/*.sif '/shared/their own.sif'; install -d -m 1777 '/var/tmp/my scratch'")
    fleet.extra_vars["gpufleet_scratch"] = "/var/tmp/my scratch"
    sources = {
        "theirs": {"path": "/shared/their own.sif"},
        "sent": {"file": source_directory / "copy.sif"},
        "built": {"definition": source_directory / "mine.def", "context": [source_directory / "note.txt"]},
    }
    fleet.extra_vars["gpufleet_images__more"] = [
        {"name": name, "targets": "x86", **source} for name, source in sources.items()
    ]

    result = fleet.apply()

    assert result.ok, result
    assert run_as_user("user1", "module load theirs sent && theirs-exec echo 1 && sent-exec echo 2").stdout == "1\n2\n"
    output = run_as_user("user1", "module load built && built-exec cat /opt/note.txt /opt/seen").stdout
    assert output.startswith("from the controller\n")
    assert lab.variables["lab_registry_key"] not in output
    assert fleet.apply().hosts["login1"].changes == ()


def test_removal_keeps_adopted_file_and_sif_of_another_module(fleet, run_on_writer, run_as_user, lab):
    duplicate_image = {
        "name": "twin",
        "targets": "x86",
        "source": f"{lab.variables['lab_registry']}/nvidia/tensorflow:25.02-tf2-py3",
    }
    absent_images = [{"name": name, "state": "absent"} for name in ("theirs", "sent", "built", "tensorflow/25.02")]
    fleet.extra_vars["gpufleet_images__more"] = [duplicate_image, *absent_images]

    result = fleet.apply()

    assert result.ok, result
    assert run_on_writer(
        f"ls /shared/their*.sif {X86_PREFIX}/images/*.sif | wc -l; "
        f"ls {X86_PREFIX}/images/wrappers {ARM_PREFIX}/images/*/"
    ).split() == [*("2", f"{ARM_PREFIX}/images/wrappers/:", f"{X86_PREFIX}/images/wrappers:", "twin")]
    assert run_as_user("user1", "module load twin && twin-exec echo 1").stdout == "1\n"
    assert run_as_user("user1", "module load built", check=False).returncode


def test_small_scratch_disk_fails_before_pull(fleet, run_on_writer):
    run_on_writer("mkdir /small && mount -t tmpfs -o size=3m tmpfs /small")
    fleet.extra_vars = {"gpufleet_scratch": "/small"}
    error = fleet.apply(limit="login1").hosts["login1"].error
    fleet.extra_vars = {}
    assert "MB free" in error
    assert "gpufleet_scratch" in error
    assert (
        run_on_writer(
            f"ls -A {ARM_PREFIX}/images | grep -v wrappers; ls {ARM_PREFIX}/modules/tensorflow 2>/dev/null; :"
        )
        == ""
    )
