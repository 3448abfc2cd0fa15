"""These tests cover the group without a GPU, which has an environment and no driver."""

testinfra_hosts = ["server1"]


def test_host_has_no_driver_or_toolkit(host):
    assert "nvidia" not in host.check_output("dpkg-query --show")
    assert not host.file("/opt/gpufleet/x86_64/modules/cuda").exists


def test_environment_module_uses_conda_numpy_for_pip_packages(run_as_user):
    script = (
        "from importlib.metadata import distribution as d; import sklearn; print(d('numpy').read_text('INSTALLER'))"
    )
    assert run_as_user("user2", f'module load numeric && python -c "{script}"').stdout.strip() == "conda"


def test_docker_uses_declared_daemon_settings(host):
    assert host.check_output("docker info --format '{{.LoggingDriver}}'") == "local"
