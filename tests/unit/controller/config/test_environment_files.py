"""Tests reading environment.yml and requirements.txt files in their common notations and encodings."""

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from tests.unit.builders import build_declaration

EXPORT = """\
name: vision  # à moi
channels:
  - bioconda
  - defaults
  - nodefaults
dependencies:
  - _libgcc_mutex=0.1=main
  - python=3.10.14=h955ad1f_1
  - conda-forge::numpy >=1.26
  - bioconda/linux-64::samtools
  - sel(osx): appnope
  - pip
  - pip:
      - --extra-index-url https://download.pytorch.org/whl/cu128
      - torch==2.8.0
      - -r file:more/requirements.txt
variables:
  THREADS: 010
prefix: C:\\Users\\user1\\envs\\vision
"""
REQUIREMENTS = """\
# Für das Training
-i https://index.example.org/simple --trusted-host index.example.org
-c limits.txt
six==1.17.0 \\
    --hash=sha256:aa \\
    --hash=sha256:bb
    # via tabulate
tabulate[widechars] >= 0.9   # tables
pywin32; sys_platform == "win32"
packaging @ file:///home/conda/feedstock_root/build_artifacts/packaging_1733203243479/work
-e git+https://git.example.org/lab/tools.git@v1#egg=lab_tools
git+ssh://git@git.example.org/lab/data.git"""
ENCODERS = {
    "utf-8": lambda text: text.encode(),
    "utf-8 with BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16-le with BOM and CRLF": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be with BOM": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "latin-1": lambda text: text.encode("latin-1"),
}


@pytest.fixture
def read_environment(tmp_path):
    """Return a function that writes `files` and declares an environment with the first as its `file`."""

    def write_and_declare(files=None, encode=ENCODERS["utf-8"], **keys):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(encode(text))
        file_key = {"file": next(iter(files))} if files else {}
        return build_declaration(tmp_path, envs={"name": "a", **file_key, **keys}).envs[0]

    return write_and_declare


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_environment_yaml_is_read_with_includes_in_each_encoding(read_environment, encode):
    files = {"environment.yml": EXPORT, "more/requirements.txt": REQUIREMENTS, "more/limits.txt": "numpy<3\n"}
    environment = read_environment(files, encode, conda="scipy", pip="rich", variables={"BACKEND": "torch"})
    definition, pip = environment.definition, environment.definition.pip

    assert environment.python == "3.10"
    assert definition.conda == ["numpy >=1.26", "bioconda::samtools", "pip", "scipy"]
    assert definition.exported == ["_libgcc_mutex=0.1=main", "python=3.10.14=h955ad1f_1"]
    assert (set(definition.channels), definition.names_anaconda) == ({"bioconda", "conda-forge"}, True)
    assert environment.variables == {"THREADS": "010", "BACKEND": "torch"}
    assert environment.pip == (
        "torch==2.8.0+cu128",
        "six==1.17.0",
        "tabulate[widechars]>=0.9",
        'pywin32; sys_platform == "win32"',
        "packaging",
        "rich",
    )
    assert pip.addressed == [
        "lab_tools @ git+https://git.example.org/lab/tools.git@v1#egg=lab_tools",
        "git+ssh://git@git.example.org/lab/data.git",
    ]
    assert (pip.constraints, pip.hashes) == (["numpy<3"], ["six:aa", "six:bb"])
    assert (pip.index, pip.options) == ("https://index.example.org/simple", ["--allow-insecure-host=index.example.org"])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_unsupported_encoding_is_rejected(read_environment, encoding):
    with pytest.raises(DeclarationError, match=r"r\.txt is not UTF-8 text.*Save it as UTF-8"):
        read_environment({"r.txt": "six==1.17.0\n"}, lambda text: text.encode(encoding))


def test_conda_list_export_is_split_into_conda_and_pip(read_environment):
    environment = read_environment(
        {"spec.txt": "# $ conda create --name <env> --file <this file>\nzlib=1.3=h1_0\nsix=1.17.0=pypi_0\n"}
    )
    assert (environment.conda, environment.pip) == (("zlib=1.3=h1_0",), ("six==1.17.0",))


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("r.txt", "six\nnumpy=1.26", "line 2: 'numpy=1.26' is not a pip requirement"),
        ("r.txt", "numpy pandas", "one per line"),
        ("r.txt", "\n", "is empty"),
        ("r.txt", "-e .", "on the controller only"),
        ("r.txt", "mine @ file:///home/user1/mine", "on the controller only"),
        ("r.txt", "wheels/mine-1.0-py3-none-any.whl", "on the controller only"),
        ("r.txt", "-r r.txt", "includes itself"),
        ("r.txt", "-r gone.txt", "gone.txt cannot be read"),
        ("r.txt", "--no-deps", "The option --no-deps is unsupported"),
        ("r.txt", "-i https://${TOKEN}@index.example.org", "uses a variable"),
        ("r.txt", "-i https://user1:SECRET@index.example.org", "contains credentials"),
        ("r.txt", "git+https://SECRET@git.example.org/x.git", "contains credentials"),
        ("r.txt", "@EXPLICIT\n", "specific to one platform"),
        ("e.yml", "dependencies:\n\t- numpy", "Invalid YAML at line 2"),
        ("e.yml", "dependancies: [numpy]", "Did you mean dependencies?"),
        ("e.yml", "dependencies:\n  - python: 3.10", "`python:` is not a dependency"),
        ("e.yml", "dependencies:\n  numpy\n  scipy", "must be a list"),
        ("e.yml", "dependencies: [numpy]\ndependencies: [scipy]", "`dependencies:` appears twice"),
        ("e.yml", "channels: [https://conda.example.org/t/SECRET/lab]\ndependencies: []", "contains credentials"),
    ],
)
def test_invalid_environment_file_is_rejected_with_cause(read_environment, name, text, expected_message):
    with pytest.raises(DeclarationError) as raised:
        read_environment({name: text})
    assert expected_message in str(raised.value)
    assert name in str(raised.value)
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ({"kind": "venv", "conda": "numpy"}, "cannot have conda packages"),
        ({"system_site_packages": True}, "Add `kind: venv`"),
        ({"cuda": "12.4"}, "gpufleet_cuda has no 12.4"),
        ({"channels": "defaults"}, "terms of service"),
        ({"imports": "scikit-learn"}, "not a Python module name"),
    ],
)
def test_invalid_environment_keys_are_rejected(read_environment, keys, expected_message):
    with pytest.raises(DeclarationError, match=expected_message):
        read_environment(**keys)


def test_base_and_root_environments_conflict_with_gpufleet_conda():
    environments = [{"name": "base"}, {"name": "root"}]
    assert len(build_declaration(envs=environments).envs) == 2
    with pytest.raises(ValueError, match="base and root as the same environment"):
        build_declaration(envs=environments, conda={})
