"""This module writes signed repositories for apt and dnf."""

import email.utils
import hashlib
import io
import os
import re
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from tests.harness import debian
from tests.harness.commands import run_command
from tests.harness.vendors.package import FakePackage


@dataclass(frozen=True)
class RepositorySigner:
    """A signer holds a temporary OpenPGP key in the GnuPG home directory `home`."""

    home: Path
    fingerprint: str

    @classmethod
    def create(cls, home: Path) -> Self:
        """Generate a signing key in the new directory `home`."""
        home.mkdir(mode=0o700)
        gpg = ("gpg", "--homedir", home, "--batch")
        run_command(*gpg, "--passphrase", "", "--quick-generate-key", "Fake", "rsa2048", "sign", "never")
        return cls(home, re.findall(r"(?m)^fpr:+(\w+)", run_command(*gpg, "--list-keys", "--with-colons"))[0])

    def gpg(self, *arguments: str | Path) -> str:
        """Run gpg with `arguments` on this signer's keyring and return its stdout."""
        return run_command("gpg", "--homedir", self.home, "--batch", "--yes", *arguments)

    def export_public_key(self, path: Path) -> None:
        """Write the ASCII-armored public key to `path`."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.gpg("--armor", "--export"))

    def stop(self) -> None:
        """Stop this signer's gpg-agent."""
        run_command("gpgconf", "--homedir", self.home, "--kill", "gpg-agent")


def write_flat_apt_repository(directory: Path, packages: Iterable[FakePackage], signer: RepositorySigner) -> None:
    """Write `packages` into `directory` as a flat apt repository, which is NVIDIA's layout."""
    _write_signed_release(directory, {"Packages": _write_package_pool(directory, packages)}, "Origin: NVIDIA\n", signer)


def write_ubuntu_repository(
    directory: Path, components: Mapping[str, Iterable[FakePackage]], signer: RepositorySigner
) -> None:
    """Write an apt repository for Ubuntu 24.04 into `directory`, with the packages of each of `components`."""
    arch = debian.get_native_architecture()
    indexes = {
        f"{name}/binary-{arch}/Packages": _write_package_pool(directory, packages)
        for name, packages in components.items()
    }
    fields = f"Origin: Ubuntu\nSuite: noble\nArchitectures: {arch}\nComponents: {' '.join(components)}\n"
    _write_signed_release(directory / "dists/noble", indexes, fields, signer)


def _write_signed_release(directory: Path, indexes: Mapping[str, str], fields: str, signer: RepositorySigner) -> None:
    lines = [f"{fields}Date: {email.utils.formatdate(usegmt=True)}\nSHA256:\n"]
    for name, text in indexes.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
        lines.append(f" {hashlib.sha256(text.encode()).hexdigest()} {len(text)} {name}\n")
    (directory / "Release").write_text("".join(lines))
    signer.gpg("--clearsign", "--output", directory / "InRelease", directory / "Release")


def _write_package_pool(directory: Path, packages: Iterable[FakePackage]) -> str:
    """Write `packages` into `directory` and return the text of their Packages index."""
    directory.mkdir(parents=True, exist_ok=True)
    stanzas = []
    for package in packages:
        relations = {"Depends": package.dependencies, "Conflicts": package.conflicts, "Provides": package.provides}
        control = f"Package: {package.name}\nVersion: {package.version}\nArchitecture: all\n"
        for name, related_packages in relations.items():
            field_value = ", ".join(
                re.sub(r" (>?= .*)", r" (\1)", related_package) for related_package in related_packages
            )
            control += f"{name}: {field_value}\n" if related_packages else ""
        control += "Maintainer: Nobody <nobody@example.org>\nDescription: Fake\n"
        deb, file_name = _build_deb(package, control), f"{package.name}_{package.version.rpartition(':')[2]}_all.deb"
        (directory / file_name).write_bytes(deb)
        stanzas.append(
            f"{control}Filename: ./{file_name}\nSize: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
        )
    return "\n".join(stanzas)


def _build_deb(package: FakePackage, control: str) -> bytes:
    scripts = {"postinst": package.post_install_script, "postrm": package.post_remove_script}
    control_files = {"/control": control.encode()} | {
        f"/{script_name}": f"#!/bin/sh\n{script}\n".encode() for script_name, script in scripts.items() if script
    }
    members = {
        "debian-binary": b"2.0\n",
        "control.tar": _build_tar(control_files),
        "data.tar": _build_tar(package.files),
    }
    entries = (
        f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data for name, data in members.items()
    )
    return b"!<arch>\n" + b"".join(entries)


def _build_tar(files: Mapping[str, bytes]) -> bytes:
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for directory in sorted({parent for path in files for parent in Path(path).parents}):
            entry = tarfile.TarInfo(f".{directory}")
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry)
        for path, data in files.items():
            entry = tarfile.TarInfo(f".{path}")
            entry.size, entry.mode = len(data), _get_file_mode(data)
            archive.addfile(entry, io.BytesIO(data))
    return output.getvalue()


def _get_file_mode(data: bytes) -> int:
    return 0o755 if data.startswith(b"#!") else 0o644


def write_rpm_repository(directory: Path, packages: Iterable[FakePackage], signer: RepositorySigner) -> None:
    """Build and sign `packages` as RPMs, and write a dnf repository into `directory`."""
    directory.mkdir(parents=True)
    batches: list[list[FakePackage]] = []  # package names and paths must be unique in one spec file
    for package in packages:
        compatible_batches = (
            candidate
            for candidate in batches
            if all(member.name != package.name and not member.files.keys() & package.files for member in candidate)
        )
        if not (batch := next(compatible_batches, [])):
            batches.append(batch)
        batch.append(package)
    for batch in batches:
        _build_rpms(directory, batch)
    settings = (f"--define=_gpg_name {signer.fingerprint}", f"--define=_gpg_path {signer.home}")
    run_command("rpmsign", "--addsign", "--define=__gpg /usr/bin/gpg", *settings, *directory.glob("*.rpm"))
    run_command("createrepo_c", "--quiet", "--no-database", directory)


def add_module_streams(directory: Path, packages: Sequence[FakePackage]) -> None:
    """Add one nvidia-driver module stream for each branch in `packages` to the repository in `directory`.

    dnf hides all but the default stream, which is the newest.
    """
    streams: dict[str, list[str]] = defaultdict(list)
    for package in (package for package in packages if package.version.startswith("3:")):
        streams[f"{package.version[2:5]}-dkms"].append(f"{package.name}-{package.version}.noarch")
    module = {"name": "nvidia-driver", "version": 1, "context": "c0ffee", "arch": "noarch", "summary": "Driver"}
    module |= {"description": "Driver", "license": {"module": ["MIT"]}}
    documents = [
        {"document": "modulemd", "version": 2, "data": module | {"stream": name, "artifacts": {"rpms": rpms}}}
        for name, rpms in streams.items()
    ]
    defaults = {"module": "nvidia-driver", "stream": max(streams)}
    documents.append({"document": "modulemd-defaults", "version": 1, "data": defaults})
    serialized_documents = (yaml.safe_dump(document, explicit_start=True, sort_keys=False) for document in documents)
    (directory / "modules.yaml").write_text("".join(serialized_documents))
    run_command("modifyrepo_c", "--mdtype=modules", directory / "modules.yaml", directory / "repodata")


def _build_rpms(directory: Path, packages: Sequence[FakePackage]) -> None:
    with tempfile.TemporaryDirectory() as build_directory:
        spec = "Name: batch\nVersion: 1\nRelease: 1\nSummary: -\nLicense: MIT\nBuildArch: noarch\n%description\n"
        spec += "".join(_render_spec_section(package) for package in packages)
        for package in packages:
            for path, data in package.files.items():
                file = Path(build_directory, "root", path.lstrip("/"))
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
                file.chmod(_get_file_mode(data))
        Path(build_directory, "root").mkdir(exist_ok=True)
        Path(build_directory, "batch.spec").write_text(spec)
        macros = {
            "_topdir": build_directory,
            "_rpmdir": directory,
            "_build_name_fmt": "%%{NAME}-%%{VERSION}-%%{RELEASE}.rpm",
        }
        macros |= {"_binaries_in_noarch_packages_terminate_build": 0, "_build_id_links": "none"}
        defines = [f"--define={name} {value}" for name, value in macros.items()]
        environment = os.environ | {"HOME": build_directory}
        run_command(
            "rpmbuild",
            "-bb",
            "--nodeps",
            f"--buildroot={build_directory}/root",
            *defines,
            f"{build_directory}/batch.spec",
            env=environment,
        )


def _render_spec_section(package: FakePackage) -> str:
    epoch, _, version_and_revision = package.version.rpartition(":")
    version, _, revision = version_and_revision.partition("-")
    tags = [("Version", version), ("Release", revision), *[("Epoch", epoch)] * bool(epoch), ("AutoReqProv", "no")]
    for tag, related_packages in {
        "Requires": package.dependencies,
        "Conflicts": package.conflicts,
        "Provides": package.provides,
    }.items():
        tags += [(tag, related_package) for related_package in related_packages]
    name = f"-n {package.name}"
    text = f"%package {name}\nSummary: Fake\n" + "".join(f"{tag}: {value}\n" for tag, value in tags)
    text += f"%description {name}\n%files {name}\n" + "".join(f"{path}\n" for path in package.files)
    scripts = {"posttrans": package.post_install_script, "postun": package.post_remove_script}
    return text + "".join(f"%{section} {name}\n{script}\n" for section, script in scripts.items() if script)
