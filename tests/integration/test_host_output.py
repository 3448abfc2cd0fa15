"""Host output passes through facts, registered results, the plan and messages without being evaluated as a template."""

import json
import sys

import pytest

import gpufleet
from tests.integration.conftest import MINIMAL_ENVIRONMENT

TEMPLATE = "<{{ 6 * 7 }}{% if true %}{{ no_such_variable }}{% endif %}{# gone #}>"


def write_script(path, body):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def template_home_variables(tmp_path):
    """Return variables for a host whose home directory, which the probe reports, is named like a Jinja template."""
    (home := tmp_path / TEMPLATE).mkdir()
    return {
        "ansible_python_interpreter": write_script(tmp_path / "python", f"HOME='{home}' exec {sys.executable} \"$@\"")
    }


def test_probed_facts_are_not_templated(write_inventory, template_home_variables):
    result = gpufleet.plan(
        write_inventory(envs=[MINIMAL_ENVIRONMENT], prefix="~/software"), variables=template_home_variables
    )
    assert not result.ok
    assert f"{TEMPLATE}/software" in json.dumps(result.as_json())


def test_module_stderr_is_not_templated(write_inventory, tmp_path):
    failing_interpreter = write_script(tmp_path / "python", f"echo '{TEMPLATE}' >&2; exit 1")
    result = gpufleet.apply(
        write_inventory(envs=[MINIMAL_ENVIRONMENT]), variables={"ansible_python_interpreter": failing_interpreter}
    )
    assert TEMPLATE in result.hosts["localhost"].error


def test_doctor_checks_and_report_are_not_templated(write_inventory, prefix, template_home_variables, tmp_path):
    assert gpufleet.apply(write_inventory(envs=[MINIMAL_ENVIRONMENT]), variables=template_home_variables).ok
    write_script(prefix / "x86_64/envs/tiny/bin/python", f"echo '{TEMPLATE}'; exit 1")

    host = gpufleet.report(
        write_inventory(), tmp_path / "page.html", exercise=True, variables=template_home_variables
    ).hosts["localhost"]

    assert [check.message for check in host.checks if check.layer == "envs"] == [f"tiny does not run: {TEMPLATE}"]
    assert f"&lt;{TEMPLATE[1:-1]}&gt;" in (tmp_path / "page.html").read_text()
