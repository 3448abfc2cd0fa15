"""Fake micromamba, uv and Python executables that write the files and metadata of the real ones."""

import hashlib
import json
import os
from pathlib import Path

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.prefixes.micromamba import CondaPackage
from tests.harness.vendors.toolkits import build_tar

UV = "/opt/tools/uv"
SITE_PACKAGES = "lib/python3.12/site-packages"
CONDA_FILES = {
    "python": {"bin/python": "", "bin/python3.12": "", f"{SITE_PACKAGES}/README.txt": ""},
    "zlib": {"lib/libz.so.1": "zlib"},
}


def build_conda_package(name, version):
    return CondaPackage(f"https://conda.example.org/linux-64/{name}-{version}-0.conda", "0" * 64)


def get_option(argv, name):
    """Return the value of the option `name` in `argv`, or None."""
    arguments = [part for argument in argv for part in argument.split("=", 1)]
    return arguments[arguments.index(name) + 1] if name in arguments else None


class FakeInstallers:
    """Registers the executables on `host`, and records each installed package in `installed_names`."""

    def __init__(self, host):
        self.installed_names = []
        self.compiled_paths = []
        self._host = host
        archive = build_tar({"bin/micromamba": b"#!/bin/sh\n"})
        host.write_files({"/channel/micromamba.tar.bz2": archive})
        self.micromamba = CondaPackage("file:///channel/micromamba.tar.bz2", hashlib.sha256(archive).hexdigest())
        host.add_command("find ")
        host.add_command("bash -c ")
        host.add_command(r"\S+/micromamba (create|install) ", self._install_conda_packages)
        host.add_command(f"{UV} .* cache clean ")
        host.add_command(f"{UV} .* venv ", self._create_venv)
        host.add_command(f"{UV} .* pip install ", self._install_pip_packages)
        host.add_command(r"\S+/bin/python -I -m compileall ", self._compile_sources)

    def install_pip_package(self, prefix, name, version):
        """Write a module, a console script and the metadata of the package `name` to `prefix`."""
        metadata_directory = f"{name}-{version}.dist-info"
        files = {
            f"{name}/__init__.py": f"__version__ = {version!r}\n",
            f"../../../bin/{name}": "#!/usr/bin/python3\nmain()\n",
            f"{metadata_directory}/METADATA": f"Name: {name}\nVersion: {version}\n",
        }
        record_path = f"{metadata_directory}/RECORD"
        files[record_path] = "".join(f"{path},,\n" for path in (*files, record_path))
        self._write_files(f"{prefix}/{SITE_PACKAGES}", files)

    def _write_files(self, directory, files):
        self._host.write_files({os.path.normpath(f"{directory}/{path}"): content for path, content in files.items()})

    def _install_conda_packages(self, argv, _stdin):
        for url in Path(get_option(argv, "--file")).read_text().splitlines()[1:]:
            stem = url.rpartition("/")[2].partition(".conda#")[0]
            self.installed_names.append(name := stem.rsplit("-", 2)[0])
            metadata = {f"conda-meta/{stem}.json": json.dumps({"files": list(CONDA_FILES[name])})}
            self._write_files(get_option(argv, "--prefix"), CONDA_FILES[name] | metadata)

    def _create_venv(self, argv, _stdin):
        self._write_files(argv[-1], {"pyvenv.cfg": "", "bin/activate": "", f"{SITE_PACKAGES}/_virtualenv.pth": ""})
        Path(argv[-1], "bin/python").symlink_to(get_option(argv, "--python"))

    def _install_pip_packages(self, argv, _stdin):
        prefix = get_option(argv, "--prefix") or get_option(argv, "--python").removesuffix("/bin/python")
        packages = [Path(argument).name.split("-")[:2] for argument in argv if argument.endswith(".whl")]
        if requirements_path := get_option(argv, "--requirements"):
            packages += [line.split()[0].split("==") for line in Path(requirements_path).read_text().splitlines()]
        for name, version in packages:
            self.installed_names.append(name)
            self.install_pip_package(prefix, name, version)

    def _compile_sources(self, argv, _stdin):
        for source in map(Path, Path(argv[-1]).read_text().splitlines()):
            self.compiled_paths.append(str(source))
            self._write_files(source.parent, {f"__pycache__/{source.stem}.cpython-312.pyc": "bytecode"})
