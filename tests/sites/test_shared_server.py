"""This test deploys the example shared-server and runs the commands of its guide."""

from tests.sites.example_site import build_gpu_host_spec


def test_guide_commands_succeed(start_site):
    site = start_site([build_gpu_host_spec("server1", "10de:2684", "10de:2684")], {"server1.example.org": "server1"})
    lab_variables = site.lab.variables
    site.copy_example(
        "shared-server",
        {
            r"gpufleet_hardware: .*": "",
            r"version: auto": "source: nvidia",
            r"rootless": f"rootless, ssh_keys: {lab_variables['lab_ssh_public_key']}, ngc_api_key: '{{{{ key }}}}'",
            r'pip: \["torch.*\]': f"base_image: '{lab_variables['lab_registry']}/library/python:3.11-slim'",
        },
    )
    site.variables |= {
        "key": lab_variables["lab_registry_key"],
        "gpufleet_ngc": {"registry": lab_variables["lab_registry"]},
    }
    site.apply_until_converged("server1")

    output = site.run_guide_commands("user1", {"ngc-login": lab_variables["lab_registry_key"] + "\n"})

    assert "Python 3.12" in output
    assert (
        site.lab.run_script("server1", "ls -d Datasets/my_dataset Projects/Deep*/repo/src/my_code", "user1").returncode
        == 0
    )
    assert site.run_as_root("server1", "stat -c %U /home/user1/Projects/MyProject/repo/.env") == "user1\n"
