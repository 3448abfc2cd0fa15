"""Tests locking a build's source, with real git repositories and archives."""

import hashlib
import shutil
import subprocess

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.builds import sources
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.network import NetworkConfig
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockError, SolverContext
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock.records import SourceLocationRecord
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock.solvers import build_sources, project_metadata
from tests.unit.builders import build_declaration

PYPROJECT = """\
[build-system]
requires = ["meson-python"]
[project]
name = "My_Kernels"
version = "{}"
dependencies = ["numpy >= 1.20"]
"""
TENSORFLOW_SETUP_SCRIPT = """
_VERSION = '1.12.2'
REQUIRED_PACKAGES = ['six >= 1.10.0', 'grpcio' if little else None, standard_or_nightly('keras', 'keras-nightly')]
REQUIRED_PACKAGES = [each for each in REQUIRED_PACKAGES if each]
setup(name=project_name, version=_VERSION.replace('-', ''), install_requires=REQUIRED_PACKAGES)
"""
EGG_REQUIRES = 'psutil\n\n[:python_version < "3.7"]\ndataclasses\n\n[spark]\npyspark\n'


@pytest.mark.parametrize(
    ("recipe", "files", "expected_version", "expected_requires"),
    [
        ("pip", {"pyproject.toml": PYPROJECT.format("2.0")}, "2.0", ["numpy>=1.20"]),
        ("pip", {"PKG-INFO": "Version: 3\nRequires-Dist: six\nRequires-Dist: ray; extra == 'ray'\n"}, "3", ["six"]),
        (
            "pip",
            {"PKG-INFO": "Name: a-b\nVersion: 1\n", "a_b.egg-info/requires.txt": EGG_REQUIRES},
            "1",
            ['dataclasses; python_version < "3.7"', "psutil"],
        ),
        ("pip", {"setup.cfg": "[metadata]\nversion = attr: a.V\n[options]\ninstall_requires =\n six\n"}, None, ["six"]),
        ("pip", {"setup.py": "a = a + ['six']\nsetuptools.setup(version='1.1', install_requires=a)"}, "1.1", ["six"]),
        ("pip", {"setup.py": "print 'Python 2'"}, None, []),
        (
            "tensorflow",
            {"tensorflow/tools/pip_package/setup.py": TENSORFLOW_SETUP_SCRIPT},
            "1.12.2",
            ["grpcio", "keras", "six>=1.10.0"],
        ),
        (
            "pytorch",
            {"version.txt": "1.10.0a0\n", "setup.py": "setup(install_requires=['future'])"},
            "1.10.0a0",
            ["future"],
        ),
        ("pytorch", {"tools/metadata/dependencies.py": "BASE_DEPENDENCIES = ['jinja2']"}, None, ["jinja2"]),
    ],
)
def test_read_project_metadata_parses_source_statically(recipe, files, expected_version, expected_requires):
    metadata = project_metadata.read_project_metadata(lambda name: files.get(name, ""), recipe)
    assert (metadata.version, list(metadata.requires)) == (expected_version, expected_requires)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Return the URL of a git repository, and the commits of its tag v1.0 and of the later branch head."""
    directory = tmp_path_factory.mktemp("repository")

    def run_git(*arguments):
        identity = ["-c", "user.name=user1", "-c", "user.email=user1@example.org"]
        return subprocess.check_output(["git", "-C", directory, *identity, *arguments], text=True).strip()

    run_git("init", "--initial-branch=main")
    commits = []
    for version in ("1.0", "1.1"):
        (directory / "pyproject.toml").write_text("\ufeff" + PYPROJECT.format(version), newline="\r\n")
        run_git("add", ".")
        run_git("commit", "-m", version)
        commits.append(run_git("rev-parse", "HEAD"))
    run_git("tag", "-m", "release", "v1.0", commits[0])
    return directory.as_uri(), commits


def resolve_source(archive=None, **location):
    context = SolverContext(NetworkConfig(), None, None, build_archives={"kernels": str(archive)} if archive else {})
    return build_sources.resolve_build_source(
        "kernels", SourceLocationRecord(project="kernels", **location), "pip", context
    )


def test_resolve_build_source_locks_ref_to_commit(repository):
    url, (tag_commit, head_commit) = repository
    for ref, commit in {
        None: head_commit,
        "main": head_commit,
        "v1.0": tag_commit,
        tag_commit: tag_commit,
        tag_commit[:9]: tag_commit,
    }.items():
        source = resolve_source(git=url, ref=ref)
        expected_version = "1.0" if commit == tag_commit else "1.1"
        assert (source.name, source.commit, source.version) == ("my-kernels", commit, expected_version)
        assert source.build_requires == ("meson-python",)


def test_resolve_build_source_reports_missing_ref_or_subdirectory(repository):
    with pytest.raises(LockError, match=r"no tag, branch or commit v9"):
        resolve_source(git=repository[0], ref="v9")
    with pytest.raises(LockError, match="subdirectory"):
        resolve_source(git=repository[0], subdirectory="python")


@pytest.mark.parametrize("archive_format", ["gztar", "bztar", "xztar", "tar", "zip"])
@pytest.mark.parametrize("root_directory", ["kernels-1.0", "."])
def test_resolve_build_source_detects_archive_format_from_contents(tmp_path, archive_format, root_directory):
    (tmp_path / "in" / root_directory).mkdir(parents=True)
    (tmp_path / "in" / root_directory / "pyproject.toml").write_text(PYPROJECT.format("1.0"))
    (tmp_path / "in" / root_directory / "configure").touch(0o755)
    archive = tmp_path / "download"
    shutil.move(shutil.make_archive(tmp_path / "made", archive_format, tmp_path / "in"), archive)
    assert resolve_source(archive).requires == ("numpy>=1.20",)
    sources.unpack_source_archive(archive, tmp_path / "out")
    assert (tmp_path / "out/configure").stat().st_mode & 0o100


def test_resolve_build_source_rejects_html_as_archive(tmp_path):
    (tmp_path / "source.tar.gz").write_text("<html>Sign in</html>")
    with pytest.raises(LockError, match="not a complete tar or zip file"):
        resolve_source(tmp_path / "source.tar.gz")


def test_declaration_rejects_archive_with_wrong_sha256(tmp_path):
    (tmp_path / "source").write_text("text")
    build = {"name": "kernels", "archive": "source"}
    build_declaration(tmp_path, builds=[build | {"sha256": hashlib.sha256(b"text").hexdigest().upper()}])
    with pytest.raises(ValueError, match=r"SHA-256 mismatch for .*source: expected a{64}"):
        build_declaration(tmp_path, builds=[build | {"sha256": "a" * 64}])
