"""Tests how the files of conda packages map to symlinks in CUDA_HOME."""

import json
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.toolkits import layout

CONDA_FILES = {
    "cuda-nvcc-tools-12.4.131-0": ["bin/nvcc", "nvvm/bin/cicc"],
    "cuda-cudart-12.4.127-0": ["targets/x86_64-linux/lib/libcudart.so.12"],
    "cudnn-9.1.0.70-0": ["include/cudnn.h", "lib/libcudnn.so.9"],
    "libcurl-8.8.0-0": ["lib/libcurl.so.4"],
}


@pytest.mark.parametrize(
    ("component", "expected_links"),
    [
        (
            "cuda",
            {
                "bin/nvcc": "/env/bin/nvcc",
                "lib64/libcudart.so.12": "/env/targets/x86_64-linux/lib/libcudart.so.12",
                "nvvm": "/env/nvvm",
            },
        ),
        ("cudnn", {"include/cudnn.h": "/env/include/cudnn.h", "lib64/libcudnn.so.9": "/env/lib/libcudnn.so.9"}),
        ("nccl", {}),
    ],
)
def test_collect_conda_links_selects_files_of_component(fake_host, component, expected_links):
    for stem, files in CONDA_FILES.items():
        fake_host.write_files({f"/env/conda-meta/{stem}.json": json.dumps({"files": files})})
        fake_host.write_files({f"/env/{file}": "" for file in files})
    assert layout.collect_conda_links(Path("/env"), component) == expected_links
