"""This test deploys the example ngc-aws with a test host as the instance.

tests/integration/test_ec2.py covers the launch of the instance.
"""

from tests.sites.example_site import build_gpu_host_spec


def test_guide_commands_succeed(start_site):
    site = start_site([build_gpu_host_spec("gpu1", "10de:27b8")], {"gpu1": "gpu1"})
    lab_variables = site.lab.variables
    site.copy_example(
        "ngc-aws",
        {
            r"(?s)gpufleet_ec2:.*?\n\n": "",
            r"version: auto": "source: nvidia",
            r"nvcr\.io": lab_variables["lab_registry"],
            r"docker: group": f"docker: group, ssh_keys: {lab_variables['lab_ssh_public_key']}",
            r"python train\.py": "grep -c mnist train.py",  # the fake image has no Python
            r"tensorboard --logdir /work/logs --bind_all": "ls /work",
        },
    )
    site.variables |= {
        "key": lab_variables["lab_registry_key"],
        "gpufleet_ngc__lab": {"registry": lab_variables["lab_registry"], "api_key": "{{ key }}"},
    }
    site.apply_until_converged("gpu1")

    output = site.run_guide_commands("ubuntu", {"ngc-login": lab_variables["lab_registry_key"] + "\n"})

    assert output.count("== TensorFlow (gpufleet stand-in) ==") == 3
    assert "train.py" in output
    site.run_on_client(f"ssh ngc-gpu1 docker pull {lab_variables['lab_registry']}/nvidia/pytorch:25.02-py3")
