"""This test imports all host code under the oldest supported Python."""

import ansible

from tests.integration.conftest import REPOSITORY_ROOT

# The program also builds each argument spec, which evaluates the dataclasses' annotations.
IMPORT_ALL_PROGRAM = """
import dataclasses, importlib, sys
from ansible_collections.gpufleet.stack.plugins.module_utils._core.argument_spec import build_option_spec
from ansible_collections.gpufleet.stack.plugins.module_utils._resource_types import RESOURCE_TYPES

for resource_type in RESOURCE_TYPES.values():
    build_option_spec(resource_type.spec_type)
for name in sys.argv[1:]:
    for value in vars(importlib.import_module(name)).values():
        if ".modules." in name and isinstance(value, type) and dataclasses.is_dataclass(value):
            build_option_spec(value)
    print(name)
"""


def test_every_host_file_imports_under_python_3_9(install_python, run_command, tmp_path):
    # the only library on the path, so that importing any other fails
    (tmp_path / "ansible").symlink_to(ansible.__path__[0])
    files = [
        file
        for directory in ("module_utils", "modules")
        for file in (REPOSITORY_ROOT / "plugins" / directory).rglob("*.py")
    ]
    names = [
        ".".join(("ansible_collections.gpufleet.stack", *file.relative_to(REPOSITORY_ROOT).with_suffix("").parts))
        for file in files
    ]
    environment = {"PYTHONPATH": f"{tmp_path}:{REPOSITORY_ROOT}/collections"}
    output = run_command(install_python("3.9"), "-B", "-S", "-c", IMPORT_ALL_PROGRAM, *names, env=environment)
    assert output.split() == names
