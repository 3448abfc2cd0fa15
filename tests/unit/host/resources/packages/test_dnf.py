"""Tests the commands that Dnf runs, the output that it parses, and the files that it writes."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages import dnf
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.dnf import Dnf, parse_dnf_simulation
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.resource import (
    open_sandboxed_package_manager,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.transactions import (
    AvailablePackage,
    PackageOperation,
    PackageTransaction,
    RepositoryConfig,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.packages.fake_apt import publish_repository

OLD_VERSION, NEW_VERSION = "3:570.172.08-1.el9", "3:580.95.05-1.el9"
ENTRY_PATH = Path("/etc/yum.repos.d/gpufleet-nvidia.repo")
LOCKLIST_PATH = Path("/etc/dnf/plugins/versionlock.list")
TRANSACTION_TABLE = f"""
Installing:
 kmod-nvidia-open-dkms
                   noarch {NEW_VERSION} cuda      12 M
     replacing  nvidia-old.x86_64 3:570.1-1.el9
Downgrading:
 nvidia-modprobe   x86_64 {NEW_VERSION} cuda      6.2 k
Removing dependent packages:
 dependent         noarch 1-1               @System   0 \x20

Transaction Summary
"""


@pytest.fixture
def manager(fake_host, system):
    """Return a Dnf for NVIDIA's repository, EPEL and CRB on Rocky Linux 9."""
    system.set_operating_system("rocky", "9.4")
    fake_host.write_files({"/etc/yum.repos.d/rocky.repo": "[baseos]\nenabled=1\n[crb]\nenabled=0\n"})
    fake_host.add_command("dnf|rpm")
    url = f"https://example.org/repos/rhel9/{os.uname().machine}"
    repository = publish_repository(fake_host, url=url, dnf_id="cuda-rhel9")
    with fake_host.context.lock_prefix():
        yield Dnf(fake_host.context, RepositoryConfig("dnf", ("cr*",), (repository,), ("epel-release",)))


def set_installed_packages(fake_host, versions):
    output = "".join(f"{name} {version} installed\n" for name, version in versions.items())
    fake_host.add_command("rpm --query --all --nodigest", output)


def test_parse_dnf_simulation_reads_wrapped_rows_and_obsoleted_packages():
    assert parse_dnf_simulation(TRANSACTION_TABLE) == [
        PackageOperation("kmod-nvidia-open-dkms", NEW_VERSION),
        PackageOperation("nvidia-modprobe", NEW_VERSION),
        PackageOperation("dependent"),
        PackageOperation("nvidia-old"),
    ]


def test_refresh_repositories_writes_entry_and_installs_release_packages(manager, system):
    manager.refresh_repositories()
    assert "gpgcheck=1\ngpgkey=file:///etc/pki/rpm-gpg/gpufleet-nvidia.asc\n" in ENTRY_PATH.read_text()
    install_command, makecache_command = system.list_commands("dnf ")
    assert install_command.startswith("dnf install --assumeyes epel-release ")
    assert (
        "--setopt=gpufleet-nvidia.skip_if_unavailable=0 --enablerepo=crb --enablerepo=gpufleet-nvidia "
        in makecache_command
    )
    assert "--nogpgcheck" not in install_command + makecache_command
    assert list(manager.plan_repository_changes(add_missing=True)) == []


@pytest.mark.parametrize(
    ("repository_id", "setting"),
    [
        ("cuda-rhel9", "mirrorlist=https://example.org/mirrors"),
        ("local", "baseurl=http://example.org/repos/rhel${releasever}/$basearch/"),
    ],
)
def test_refresh_repositories_uses_existing_entry_with_same_id_or_url(manager, system, repository_id, setting):
    system.host.write_files({"/etc/yum.repos.d/local.repo": f"[{repository_id}]\n{setting}\nenabled=0\n"})
    manager.refresh_repositories()
    assert not ENTRY_PATH.exists()
    assert f"--enablerepo={repository_id} " in system.list_commands("makecache")[0]


def test_list_managed_repositories_names_malformed_file(manager, fake_host):
    fake_host.write_files({"/etc/yum.repos.d/broken.repo": "enabled=1\n"})
    with pytest.raises(HostError, match=r"(?s)broken\.repo.*Correct that repository file"):
        manager.list_managed_repositories()


def test_list_available_packages_sorts_newest_first_and_marks_nvidia_repository(manager, fake_host):
    fake_host.write_files({"/etc/yum.repos.d/cuda.repo": "[cuda-rhel9]\n"})
    rows = [f"nvidia-driver {OLD_VERSION} baseos", f"nvidia-driver {NEW_VERSION} cuda-rhel9", "libnvme 1.9-3 baseos"]
    fake_host.add_command("dnf repoquery", "".join(f"= {row}\n" for row in rows))
    assert manager.list_available_packages() == [
        AvailablePackage("nvidia-driver", NEW_VERSION, is_from_nvidia=True),
        AvailablePackage("nvidia-driver", OLD_VERSION, is_from_nvidia=False),
    ]


def test_simulate_transaction_distinguishes_abort_from_error(manager, fake_host):
    transaction = PackageTransaction(("kmod-nvidia-open-dkms",))
    fake_host.add_command("dnf install .* --assumeno", f"{TRANSACTION_TABLE}Operation aborted.\n", status=1)
    assert manager.simulate_transaction(transaction) == parse_dnf_simulation(TRANSACTION_TABLE)
    fake_host.add_command("dnf install", "Error: Unable to find a match: kmod-nvidia-open-dkms\n", status=1)
    with pytest.raises(HostError, match="Unable to find a match"):
        manager.simulate_transaction(transaction)


def test_apply_transaction_pins_versions_and_erases_remaining_packages(manager, fake_host, system):
    versions = ("3:590.48.01-1.el9", NEW_VERSION, OLD_VERSION)
    fake_host.add_command("dnf repoquery", "".join(f"= nvidia-driver {version} cuda\n" for version in versions))
    set_installed_packages(fake_host, {"nvidia-driver": OLD_VERSION, "nvidia-old": OLD_VERSION})
    pins = {"nvidia-driver": NEW_VERSION}
    manager.apply_transaction(PackageTransaction(("nvidia-driver",), ("nvidia-old", "nvidia-obsoleted"), pins, True))
    arguments = system.list_commands("dnf install")[0].split()
    assert arguments[2] == f"nvidia-driver-{NEW_VERSION}"
    assert [argument for argument in arguments if "exclude" in argument] == [f"--exclude=nvidia-driver-{versions[0]}"]
    assert system.list_commands("--erase") == ["rpm --erase --allmatches nvidia-old"]


def test_driver_transaction_overrides_only_driver_holds_and_keeps_host_list(manager, fake_host, system):
    locks = f"kernel-0:5.14.0-427.el9.*\nnvidia-driver-{OLD_VERSION}.*\n"
    plugin_config = f"[main]\nlocklist = {LOCKLIST_PATH}\n"
    fake_host.write_files({LOCKLIST_PATH: locks, LOCKLIST_PATH.with_suffix(".conf"): plugin_config})
    manager.apply_transaction(PackageTransaction(remove=("nvidia-driver",), changes_driver=True))
    directory = fake_host.context.scratch_directory / "plugins"
    assert "--setopt=pluginconfpath=plugins " in system.list_commands("dnf remove nvidia-driver")[0]
    assert (directory / "versionlock.conf").read_text() == f"[main]\nlocklist = {directory}/locks\n"
    assert ((directory / "locks").read_text(), LOCKLIST_PATH.read_text()) == ("kernel-0:5.14.0-427.el9.*\n", locks)


def test_set_driver_holds_replaces_only_driver_entries(manager, fake_host):
    other_lines = "# Added lock on Mon Jan  4\n0:kernel-5.14.0-427.el9.*\n!bash-0:5.1.8-9.el9.*\n"
    fake_host.write_files({LOCKLIST_PATH: f"nvidia-old-{OLD_VERSION}.*\n{other_lines}"})
    manager.set_driver_holds({"nvidia-driver": NEW_VERSION, "libnvidia-nscq": "580.95.05-1"})
    assert LOCKLIST_PATH.read_text() == f"{other_lines}libnvidia-nscq-0:580.95.05-1.*\nnvidia-driver-{NEW_VERSION}.*\n"
    assert manager.list_held_packages() == {"kernel", "libnvidia-nscq", "nvidia-driver"}


@pytest.mark.parametrize(
    ("name", "old_arch", "is_erased"),
    [
        ("nvidia-driver", "x86_64", True),
        ("nvidia-driver", "i686", False),
        ("kmod-nvidia", "x86_64", False),
        ("kernel", "x86_64", False),
    ],
)
def test_repair_erases_only_superseded_driver_package(manager, fake_host, system, name, old_arch, is_erased):
    old_nvra = f"{name}-570.172.08-1.el9.{old_arch}"
    rows = f"1767000000 {name} {name}-580.95.05-1.el9.x86_64\n1766000000 {name} {old_nvra}\n"
    fake_host.add_command("rpm --query .*INSTALLTID", rows)
    fake_host.add_command("rpm --query .*--whatprovides", "kmod-nvidia\n")
    manager.repair_interrupted_transaction()
    assert system.list_commands("--erase") == [f"rpm --erase --nodeps --noscripts {old_nvra}"] * is_erased


def test_sandbox_extracts_release_package_without_installing_it(manager, fake_host, system):
    def download_package(argv):
        directory = next(argument for argument in argv if argument.startswith("--destdir=")).partition("=")[2]
        fake_host.write_files({f"{directory}/epel-release-9-7.el9.noarch.rpm": ""})

    def convert_to_archive(argv):
        member = tarfile.TarInfo("./etc/yum.repos.d/epel.repo")
        member.size = len(b"[epel]\n")
        with tarfile.open(f"{argv[-1]}.tgz", "w:gz") as archive:
            archive.addfile(member, io.BytesIO(b"[epel]\n"))

    # A module-level path is not a pyfakefs path, so it could not be sorted together with the sandbox's paths.
    system.monkeypatch.setattr(dnf, "_REPOSITORY_DIRECTORY", Path("/etc/yum.repos.d"))
    system.add_handler("dnf install .*--downloadonly", download_package)
    system.add_handler("sh -c 'rpm2archive", convert_to_archive)
    with open_sandboxed_package_manager(fake_host.context, manager.repository_config) as sandboxed_manager:
        entry_names = sorted(os.listdir(sandboxed_manager.sandbox_directory / "etc/yum.repos.d"))
    assert entry_names == ["epel.repo", "gpufleet-nvidia.repo", "rocky.repo"]
    assert os.listdir("/etc/yum.repos.d") == ["rocky.repo"]
    assert system.list_commands("dnf install") == system.list_commands("--downloadonly")
