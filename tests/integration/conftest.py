"""These fixtures run the whole product on the local machine in user scope.

They need package registries, but not root.
"""

import asyncio
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import rattler
import yaml

REPOSITORY_ROOT = Path(__file__).parents[2]
MINIMAL_ENVIRONMENT = {"name": "tiny", "python": "3.12", "pip": ["tabulate"]}


@pytest.fixture(scope="session")
def shared_directory():
    """Yield a temporary directory that other accounts can enter, unlike pytest's own directories."""
    with tempfile.TemporaryDirectory(prefix="gpufleet-test-") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture(scope="session")
def install_python(shared_directory):
    """Return a function that installs Python `version` from conda-forge, once, and returns its executable."""

    async def install_environment(version, prefix):
        records = await rattler.solve(
            ["conda-forge"], [f"python={version}"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)

    def ensure_python(version):
        prefix = shared_directory / f"python-{version}"
        if not prefix.exists():
            asyncio.run(install_environment(version, prefix))
        return prefix / "bin/python3"

    return ensure_python


@pytest.fixture(scope="session")
def repository_clone(shared_directory):
    """Return a new git repository with the current contents of the working tree."""
    directory = shared_directory / "clone"
    file_list = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=REPOSITORY_ROOT
    )
    for name in filter(
        lambda name: name and os.path.lexists(REPOSITORY_ROOT / name), os.fsdecode(file_list).split("\0")
    ):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY_ROOT / name, directory / name, follow_symlinks=False)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        subprocess.run(["git", *command], cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture
def prefix(tmp_path, shared_directory):
    """Yield an empty prefix that links to the download cache of all tests."""
    (shared_directory / "cache").mkdir(exist_ok=True)
    (tmp_path / "prefix").mkdir()
    (tmp_path / "prefix/cache").symlink_to(shared_directory / "cache")
    yield tmp_path / "prefix"
    shutil.rmtree(tmp_path / "prefix")


@pytest.fixture
def write_inventory(tmp_path, prefix, monkeypatch):
    """Return a function that writes `variables` into an inventory of the local machine and returns its directory.

    Variable names omit the prefix `gpufleet_`. A call without variables leaves the inventory unchanged.
    """
    monkeypatch.chdir(tmp_path)
    directory = shutil.copytree(
        REPOSITORY_ROOT / "inventories/local", tmp_path / "my sité", ignore=shutil.ignore_patterns("locks")
    )
    (directory / "group_vars/all.yml").write_text(f"gpufleet_prefix: {prefix}\n")

    def write_variables(**variables):
        if variables:
            prefixed_variables = {f"gpufleet_{name}": value for name, value in {"scope": "user", **variables}.items()}
            (directory / "group_vars/workstation.yml").write_text(yaml.safe_dump(prefixed_variables))
        return directory

    return write_variables


@pytest.fixture
def run_command():
    """Return a function that runs `argv`, asserts `expected_status`, and returns the output."""

    def run_and_check(*argv, expected_status=0, **options):
        stream_options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.run(argv, text=True, check=False, **stream_options | options)
        assert process.returncode == expected_status, process.stdout
        return process.stdout

    return run_and_check


@pytest.fixture
def run_with_modules(run_command, tmp_path):
    """Return a function that runs `script` in a minimal environment, after sourcing init.sh of `prefix`."""

    def run_script(prefix, script, **options):
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
        return run_command(
            "bash", "-ec", f"source {prefix}/init.sh; {script}", env=environment, **{"cwd": tmp_path} | options
        )

    return run_script
