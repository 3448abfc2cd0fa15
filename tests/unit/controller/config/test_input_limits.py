"""Tests that the size limits and value rules also apply to the files that a declaration names."""

import os

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner.declaration_reader import read_declaration

FILE_DECLARATIONS = [
    {"gpufleet_envs": {"name": "a", "file": "input"}},
    {"gpufleet_envs": {"name": "a", "pip": "-r input"}},
    {"gpufleet_images": {"name": "a", "definition": "input"}},
    {"gpufleet_network": {"ca_bundle": "input"}},
    {"gpufleet_guide": {"sections": {"file": "input"}}},
]


def read_environment(directory, files):
    for name, text in files.items():
        (directory / name).write_text(text)
    return read_declaration({"gpufleet_envs": {"name": "a", "file": next(iter(files))}}, str(directory)).envs[0]


def format_lines(pattern, count):
    return "".join(pattern.format(index) for index in range(count))


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"a.txt": format_lines("package{}\n", 200_000)}, "limit is 20,000"),
        ({"a.yml": "dependencies:\n" + format_lines("- package{}\n", 200_000)}, "limit is 20,000"),
        ({"a.txt": "# conda create --name <env>\n" + format_lines("p{}=1=0\n", 20_001)}, "limit is 20,000"),
        ({f"{index}.txt": f"-r {index + 1}.txt\n" * 9 for index in range(9)} | {"9.txt": "six"}, "limit is 20,000"),
        ({f"{index}.txt": f"-r {index + 1}.txt" for index in range(30)}, "limit is 20 includes"),
        ({"a.txt": "-r b.txt\n" * 20, "b.txt": "#" * 2**20}, "limit of 10 MiB"),
        ({"a.yml": "dependencies: " + "[" * 5000}, "limit is 20 levels"),
        ({"a.txt": "a" * 201}, "limit is 200"),
    ],
    ids=["requirements", "conda", "export", "repeated includes", "nested includes", "total size", "nesting", "name"],
)
def test_environment_file_over_limit_is_rejected(tmp_path, files, expected_message):
    with pytest.raises(DeclarationError, match=expected_message):
        read_environment(tmp_path, files)


def test_hash_lines_do_not_count_as_entries(tmp_path):
    text = "six==1.17.0" + format_lines(" \\\n --hash=sha256:{:064x}", 25_000)
    assert read_environment(tmp_path, {"a.txt": text}).pip == ("six==1.17.0",)


@pytest.mark.parametrize("variables", FILE_DECLARATIONS)
def test_oversized_text_file_is_rejected(tmp_path, variables):
    with (tmp_path / "input").open("wb") as file:
        file.truncate(10 * 2**20 + 1)
    with pytest.raises(DeclarationError, match="10 MiB"):
        read_declaration(variables, str(tmp_path))


@pytest.mark.parametrize("variables", [*FILE_DECLARATIONS, {"gpufleet_images": {"name": "a", "file": "input"}}])
def test_fifo_is_rejected_without_blocking(tmp_path, variables):
    os.mkfifo(tmp_path / "input")
    with pytest.raises(DeclarationError, match="not a regular file"):
        read_declaration(variables, str(tmp_path))


@pytest.mark.parametrize("value", ["First line\\nwhoami", "a\\rb", "a\\tb", "a\\0b"])
def test_variable_with_control_character_is_rejected(tmp_path, value):
    with pytest.raises(DeclarationError, match=r"variables\.NOTE: .*Give one line"):
        read_environment(tmp_path, {"a.yml": f'dependencies: [numpy]\nvariables: {{NOTE: "{value}"}}'})
    variables = {"NOTE": value.encode().decode("unicode_escape")}
    with pytest.raises(DeclarationError, match=r"variables\.NOTE: .*Give one line"):
        read_declaration({"gpufleet_envs": {"name": "a", "variables": variables}}, ".")


def test_trailing_newline_of_block_scalar_is_dropped(tmp_path):
    text = "dependencies: [numpy]\nvariables:\n  NOTE: >\n    one\n    line\n"
    assert read_environment(tmp_path, {"a.yml": text}).variables == {"NOTE": "one line"}
