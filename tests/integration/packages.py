"""These helpers build small real packages and serve them over HTTP."""

import contextlib
import functools
import hashlib
import http.server
import io
import json
import subprocess
import tarfile
import threading
import zipfile


@contextlib.contextmanager
def serve_directory(directory, on_request=lambda path: None):
    """Serve `directory` with listings, which suffices as a package index, and yield the URL.

    `on_request` receives each request path and may delay the response.
    """

    class CallbackHandler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            on_request(self.path)
            return super().send_head()

    handler = functools.partial(CallbackHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_wheel(index_directory, name, version, code="", requires_dist=""):
    """Write a wheel into `index_directory` and return its path.

    Its package and the submodule `late` both define `version`.
    """
    dist_info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"version = {version!r}\n{code}",
        f"{name}/late.py": f"version = {version!r}\n",
        f"{dist_info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + (requires_dist and f"Requires-Dist: {requires_dist}\n"),
        f"{dist_info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{dist_info}/RECORD"] = "".join(f"{file_name},,\n" for file_name in [*files, f"{dist_info}/RECORD"])
    path = index_directory / name / f"{name}-{version}-py3-none-any.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for file_name, text in files.items():
            archive.writestr(file_name, text)
    return path


def write_conda_channel(directory, name, files):
    """Write a conda channel into `directory`, with one package `name` that contains `files`."""
    record = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    metadata = {"info/index.json": json.dumps(record | {"noarch": "generic"}), "info/files": "\n".join(files)}
    for subdir in ("noarch", "linux-64", "linux-aarch64"):
        (directory / subdir).mkdir(parents=True)
        (directory / subdir / "repodata.json").write_text(json.dumps({"info": {"subdir": subdir}, "packages": {}}))
    path = directory / f"noarch/{name}-1.0-0.tar.bz2"
    with tarfile.open(path, "w:bz2") as archive:
        for file_name, text in (metadata | files).items():
            entry = tarfile.TarInfo(file_name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    record |= {"sha256": hashlib.sha256(path.read_bytes()).hexdigest(), "size": path.stat().st_size}
    (directory / "noarch/repodata.json").write_text(json.dumps({"packages": {path.name: record}}))


def create_project_commit(repository, name, code):
    """Commit a project with the single module `name`, containing `code`, to the branch main of `repository`."""
    repository.mkdir(exist_ok=True)
    (repository / "pyproject.toml").write_text(f'[project]\nname = "{name}"\nversion = "1.0"\n')
    (repository / f"{name}.py").write_text(code)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-b", "main"], ["add", "."], [*author, "commit", "-m", "Change"]):
        subprocess.run(["git", *command], cwd=repository, check=True, capture_output=True)
