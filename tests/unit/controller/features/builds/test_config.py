"""Tests the validation of `gpufleet_builds`."""

import re

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from tests.unit.builders import build_declaration

KERNELS = {"name": "kernels", "version": "1.0"}
TORCH = {"name": "torch", "recipe": "pytorch", "version": "1.4.0", "python": "3.7"}


@pytest.mark.parametrize(
    ("builds", "expected_message"),
    [
        ([{"name": "a"}], "has no source"),
        ([{"name": "a", "ref": "main"}], "needs a repository"),
        ([{"name": "a", "git": "https://git.example.org/a", "archive": "https://example.org/a.zip"}], "given twice"),
        ([{"name": "a", "git": "https://user1:word@git.example.org/a"}], "contains credentials"),
        ([{"name": "a", "git": "--upload-pack=true"}], "git clone"),
        ([KERNELS | {"version": 2.10}], "Put it in quotes"),
        ([KERNELS | {"memory": 32768}], "with its unit"),
        ([KERNELS | {"march": "-march=native"}], "CPU of the build host"),
        ([KERNELS | {"subdirectory": "a/../.."}], "within the source"),
        ([KERNELS | {"cuda": "12.4"}], "gpufleet_cuda has no 12.4"),
        ([KERNELS | {"needs": ["kernel"]}], "Did you mean kernels?"),
        ([KERNELS | {"needs": ["torch"]}, TORCH | {"needs": ["kernels"]}], "need each other"),
        ([KERNELS | {"needs": ["torch"], "python": "3.12"}, TORCH], "supports one Python"),
        ([TORCH | {"python": None}], "only a few Python versions"),
        ([KERNELS | {"recipe": "horovod"}], "compiled against a framework"),
    ],
)
def test_invalid_build_is_rejected_with_fix(builds, expected_message):
    with pytest.raises(DeclarationError, match=re.escape(expected_message)):
        build_declaration(builds=builds)


@pytest.mark.parametrize(
    "consumer", [{"builds": [KERNELS | {"cuda": "11.8"}]}, {"envs": [{"name": "a", "cuda": "11.8"}]}]
)
def test_reference_to_absent_toolkit_is_rejected(consumer):
    with pytest.raises(DeclarationError, match=r"gpufleet_cuda has no 11\.8"):
        build_declaration(cuda=[{"version": "11.8", "state": "absent"}, {"version": "12.4"}], **consumer)


@pytest.mark.parametrize(
    ("settings", "expected_tools"),
    [
        ({"modules": ["env/2019Q1-cuda-gcc-openmpi", "bazel/0.15.2"]}, ("bazel", "compiler", "mpi")),
        ({"setup": ["source /sw/compiler/init.sh"]}, ()),
        ({"modules": ["openmpi"], "site_tools": []}, ()),
    ],
)
def test_from_site_infers_tools_from_module_names(settings, expected_tools):
    assert build_declaration(builds=[KERNELS | settings]).builds[0].from_site == expected_tools
