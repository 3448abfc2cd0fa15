"""Tests of how `gpufleet init` finds the existing accounts and CUDA toolkits of a host."""

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.host_inventory import (
    find_cuda_toolkits,
    iter_login_users,
)


def test_iter_login_users_skips_system_accounts_and_missing_homes(tmp_path):
    passwd_lines = [
        f"user1:x:1000:1000::{tmp_path}:/bin/bash",
        f"svc:x:1001:1001::{tmp_path}:/usr/sbin/nologin",
        "root:x:0:0::/root:/bin/bash",
        "user2:x:1002:1002::/nonexistent:/bin/sh",
        "+::::::",
    ]
    assert dict(iter_login_users("\n".join(passwd_lines))) == {"user1": 1000}


def test_find_cuda_toolkits_lists_symlinked_toolkit_once(tmp_path):
    toolkit_directory = tmp_path / "usr/local/cuda-12.4"
    for name, content in {"include/cuda.h": "#define CUDA_VERSION 12040\n", "bin/nvcc": ""}.items():
        (path := toolkit_directory / name).parent.mkdir(parents=True)
        path.write_text(content)
    (tmp_path / "usr/local/cuda-12").symlink_to("cuda-12.4")
    assert list(find_cuda_toolkits(tmp_path)) == [("12.4", str(toolkit_directory))]
