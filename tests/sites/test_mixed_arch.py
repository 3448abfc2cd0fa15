"""This test deploys the example mixed-arch-cluster and runs the commands of its guide."""

from tests.harness import HostSpec
from tests.sites.example_site import build_gpu_host_spec

NODES = ("h100-1", "h100-2")


def test_guide_commands_succeed(start_site):
    nodes = [build_gpu_host_spec(name, "10de:2330", shared=True) for name in NODES]
    site = start_site([HostSpec("login1", "debian-13", shared=True), *nodes], {"login.example.org": "login1"})
    lab_variables = site.lab.variables
    site.copy_example(
        "mixed-arch-cluster",
        {
            r"gpufleet_hardware: \{(gpus: \[H100.*|os: .*)": "gpufleet_hardware: {}",
            r"version: auto": "source: nvidia",
            r"tensorflow\[and-cuda\]": "tabulate",
            r"nvcr\.io": lab_variables["lab_registry"],
            r"(?s)import tensorflow.*?END": "import sys, tabulate\nprint('ran in', sys.prefix)\nEND",
            r'("\$TF_IMAGE") python3 test-tf\.py': r"\1 cat test-tf.py",  # the fake image has no Python
            r"python3 (test-tf\.py, image)": r"cat \1",
        },
    )
    site.variables |= {
        "key": lab_variables["lab_registry_key"],
        "gpufleet_ngc__lab": {"registry": lab_variables["lab_registry"], "api_key": "{{ key }}"},
        "gpufleet_users": {"name": "user1", "ssh_keys": lab_variables["lab_ssh_public_key"]},
    }
    for host in ("login1", *NODES):
        site.run_as_root(host, "mkdir -p /shared/home; sed -i 's|^# *HOME=.*|HOME=/shared/home|' /etc/default/useradd")
    site.run_as_root("login1", "install -d -o 2001 -g 2001 /shared/home/user1")
    site.variables["gpufleet_users"]["uid"] = 2001
    site.apply_until_converged(*NODES, limit="!gh200_nodes")

    output = site.run_guide_commands(
        "user1", {"gpu-shell": "echo in $(hostname); exit\n", "ngc-login": lab_variables["lab_registry_key"] + "\n"}
    )

    assert "in h100-" in output
    assert output.count("ran in /shared/software/x86_64/") == 2
    assert output.count("== TensorFlow (gpufleet stand-in) ==") >= 1
    arm_output = site.run_on_client("""ssh cluster "bash -lc 'module load arch_gpu_sc tensorflow; ls \\$TF_IMAGE'" """)
    assert "/aarch64/images/" in arm_output
    wrapper_command = "module load tensorflow; srun --gpus=1 tensorflow-exec sh -c 'exit 7'; echo status $?"
    assert "status 7" in site.lab.run_script("login1", wrapper_command, "user1").stdout
