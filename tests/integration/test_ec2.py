"""These tests run the EC2 playbooks with the real amazon.aws collection against moto on the loopback interface.

moto generates arbitrary IP addresses for its instances, and none is ever contacted. A host is either the local machine,
with only its instance declared, or a test host to which the SSH configuration redirects every address.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import boto3
import pytest
import yaml

from tests.harness import HostSpec, Lab, get_lab_skip_reason
from tests.harness.commands import wait_for_port

ROOT = Path(__file__).parents[2]
ANSIBLE_REQUIREMENT = "ansible==15.1.0"  # includes amazon.aws
CANONICAL_ACCOUNT_ID, UNTRUSTED_ACCOUNT_ID = "099720109477", "111111111111"
UBUNTU_NAME_TEMPLATE = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{}-server-{}"
IMAGES = {
    "ami-00000001": (UBUNTU_NAME_TEMPLATE.format("amd64", 20250101), CANONICAL_ACCOUNT_ID, "x86_64"),
    "ami-00000002": (UBUNTU_NAME_TEMPLATE.format("amd64", 20250601), CANONICAL_ACCOUNT_ID, "x86_64"),
    "ami-00000003": (UBUNTU_NAME_TEMPLATE.format("arm64", 20250701), CANONICAL_ACCOUNT_ID, "arm64"),
    "ami-00000004": (UBUNTU_NAME_TEMPLATE.format("amd64", 20251201), UNTRUSTED_ACCOUNT_ID, "x86_64"),
    "ami-00000005": ("debian-13-amd64-20250901-20250901", "136693071363", "x86_64"),
}
INSTANCE = {"name": "lab", "region": "us-east-1", "type": "g6.xlarge", "allow_from": "198.51.100.0/24"}
LOCAL_CONNECTION = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}


@pytest.fixture(scope="module")
def amazon_aws(tmp_path_factory):
    """Return a collections directory with only amazon.aws. Other tests cannot see it, so they cannot depend on it."""
    package_directory, directory = tmp_path_factory.mktemp("ansible"), tmp_path_factory.mktemp("collections")
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--system-certs", "--no-deps"]
    subprocess.run(
        [*install, "--python", sys.executable, "--target", package_directory, ANSIBLE_REQUIREMENT], check=True
    )
    shutil.move(package_directory / "ansible_collections/amazon/aws", directory / "ansible_collections/amazon/aws")
    shutil.rmtree(package_directory)
    return directory


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("moto")
    images = [
        {"ami_id": ami, "name": name, "owner_id": owner, "architecture": arch, "public": True}
        | {"creation_date": time.strftime("%Y-%m-%dT00:00:00Z", time.strptime(name[-8:], "%Y%m%d"))}
        for ami, (name, owner, arch) in IMAGES.items()
    ]
    (directory / "images.json").write_text(json.dumps(images))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = build_isolated_environment(directory, f"http://127.0.0.1:{port}") | {
        "MOTO_AMIS_PATH": str(directory / "images.json")
    }
    command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as moto,
    ):
        try:
            wait_for_port("127.0.0.1", port, directory / "log")
            yield f"http://127.0.0.1:{port}"
        finally:
            moto.terminate()


def build_isolated_environment(home, endpoint):
    """Return environment variables that select `endpoint`.

    They hide the caller's AWS account, profile and metadata service.
    """
    return {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "EC2_"))} | {
        "HOME": str(home),
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
        "NO_PROXY": "127.0.0.1",
    }


@dataclass
class FakeAwsAccount:
    """A FakeAwsAccount pairs an inventory in `directory` with an EC2 client for moto."""

    directory: Path
    environment: dict
    client: object

    @property
    def inventory(self):
        return self.directory / "inventory"

    @property
    def private_key_path(self):
        return self.directory / ".ssh/gpufleet-lab.pem"

    def write_inventory(self, hosts=("gpu1",), variables=LOCAL_CONNECTION, **ec2):
        group_variables = {"gpufleet_scope": "user", "gpufleet_ec2": INSTANCE | ec2, **variables}
        self.inventory.mkdir(exist_ok=True)
        group = {"hosts": dict.fromkeys(hosts), "vars": group_variables}
        (self.inventory / "hosts.yml").write_text(yaml.safe_dump({"instances": group}))

    def start_playbook(self, playbook, *options):
        command = [Path(sys.executable).with_name("ansible-playbook"), "-i", self.inventory, *options]
        stream_options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            [*command, f"gpufleet.stack.{playbook}"],
            env=self.environment,
            cwd=self.directory,
            text=True,
            **stream_options,
        )

    def run_playbook(self, playbook, *options, expected_status=0):
        return wait_for_output(self.start_playbook(playbook, *options), expected_status)

    def get_instances(self):
        state_filters = [{"Name": "instance-state-name", "Values": ["running", "stopped"]}]
        return {
            next(tag["Value"] for tag in instance["Tags"] if tag["Key"] == "Name"): instance
            for reservation in self.client.describe_instances(Filters=state_filters)["Reservations"]
            for instance in reservation["Instances"]
        }

    def get_security_groups(self):
        groups = self.client.describe_security_groups()["SecurityGroups"]
        return {group["GroupName"]: group for group in groups if group["GroupName"] != "default"}

    def get_ingress_rules(self):
        return {
            (rule.get("FromPort"), source.get("CidrIp", "itself"))
            for rule in self.get_security_groups()["gpufleet-lab"]["IpPermissions"]
            for source in rule["IpRanges"] + rule["UserIdGroupPairs"]
        }

    def get_resource_ids(self):
        key_pairs = self.client.describe_key_pairs()["KeyPairs"]
        return {
            *(resource["InstanceId"] for resource in self.get_instances().values()),
            *(resource["GroupId"] for resource in self.get_security_groups().values()),
            *(resource["KeyPairId"] for resource in key_pairs),
        }


def wait_for_output(process, expected_status=0):
    output = process.communicate(timeout=900)[0]
    assert process.returncode == expected_status, output
    return output


def list_actions(output, verb):
    return [line.removeprefix(f"{verb} ") for line in output.splitlines() if line.startswith(f"{verb} ")]


@pytest.fixture
def account(tmp_path, endpoint, amazon_aws, monkeypatch):
    environment = build_isolated_environment(tmp_path, endpoint) | {
        "ANSIBLE_COLLECTIONS_PATH": str(amazon_aws),
        "ANSIBLE_NOCOLOR": "true",
    }
    for name in os.environ.keys() - environment.keys():
        monkeypatch.delenv(name)
    for name in ("AWS_EC2_METADATA_DISABLED", "no_proxy"):
        monkeypatch.setenv(name, environment[name])
    client = boto3.Session("testing", "testing", region_name="us-east-1").client("ec2", endpoint_url=endpoint)
    urllib.request.urlopen(f"{endpoint}/moto-api/reset", b"").close()
    return FakeAwsAccount(tmp_path, environment, client)


def test_site_lifecycle_from_launch_to_teardown(account):
    client = account.client
    client.create_key_pair(KeyName="other")
    client.create_security_group(GroupName="other", Description="other")
    name_tags = [{"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": "other"}]}]
    client.run_instances(ImageId="ami-00000001", MinCount=1, MaxCount=1, TagSpecifications=name_tags)
    unmanaged_ids = account.get_resource_ids()
    account.write_inventory(["gpu1", "gpu2"], ports=[8888])

    planned_actions = list_actions(account.run_playbook("ec2", "--check"), "would")
    assert (account.get_resource_ids(), account.private_key_path.exists()) == (unmanaged_ids, False)
    assert [path.name for path in account.inventory.iterdir()] == ["hosts.yml"]

    output = account.run_playbook("ec2", "-v")
    assert (len(planned_actions), list_actions(output, "will")) == (5, planned_actions)
    assert account.private_key_path.stat().st_mode & 0o777 == 0o400
    assert not any(line in output for line in account.private_key_path.read_text().splitlines())
    assert account.get_ingress_rules() == {(22, "198.51.100.0/24"), (8888, "198.51.100.0/24"), (None, "itself")}
    gpu1 = account.get_instances()["gpu1"]
    assert (gpu1["ImageId"], gpu1["InstanceType"], gpu1["KeyName"]) == ("ami-00000002", "g6.xlarge", "gpufleet-lab")
    assert [group["GroupName"] for group in gpu1["SecurityGroups"]] == ["gpufleet-lab"]
    assert gpu1["MetadataOptions"]["HttpTokens"] == "required"
    (volume,) = client.describe_volumes(VolumeIds=[gpu1["BlockDeviceMappings"][0]["Ebs"]["VolumeId"]])["Volumes"]
    assert (volume["Size"], volume["Encrypted"]) == (200, True)
    address_file = account.inventory / "ec2-lab-us-east-1.yml"
    assert yaml.safe_load(address_file.read_text())["all"]["hosts"]["gpu1"]["ansible_host"] == gpu1["PublicIpAddress"]

    created_ids = account.get_resource_ids()
    assert account.run_playbook("ec2").count("changed=0") == 2
    assert account.get_resource_ids() == created_ids

    client.stop_instances(InstanceIds=[gpu1["InstanceId"]])
    account.write_inventory(["gpu1", "gpu2"], allow_from="192.0.2.7")
    account.run_playbook("ec2", "--limit=gpu1")
    assert account.get_ingress_rules() == {(22, "192.0.2.7/32"), (None, "itself")}
    assert (account.get_instances()["gpu1"]["State"]["Name"], account.get_resource_ids()) == ("running", created_ids)

    assert len(list_actions(account.run_playbook("ec2_teardown", "--check"), "would")) == 4
    account.run_playbook("ec2_teardown", "--limit=gpu1")
    assert account.get_resource_ids() == created_ids - {gpu1["InstanceId"]}
    assert list(yaml.safe_load(address_file.read_text())["all"]["hosts"]) == ["gpu2"]

    account.private_key_path.unlink()
    assert "is missing" in account.run_playbook("ec2_teardown", expected_status=2)
    account.run_playbook("ec2_teardown", "-e", "ec2_key_is_lost=true")
    assert (account.get_resource_ids(), address_file.exists()) == (unmanaged_ids, False)


@pytest.mark.parametrize(
    ("ec2", "variables", "expected_message"),
    [
        ({"type": "p3dn.24xlarge"}, {"gpufleet_cuda": [{"version": "13.0"}]}, "cuda-dropped-gpu"),
        ({"type": "g6e.xlarge", "region": "us-west-1"}, {}, "us-west-1 does not offer g6e.xlarge"),
    ],
)
def test_invalid_declaration_creates_no_resource(account, ec2, variables, expected_message):
    account.write_inventory(variables=LOCAL_CONNECTION | variables, **ec2)
    output = account.run_playbook("ec2", expected_status=2)
    assert expected_message in output
    assert (list_actions(output, "will"), account.get_resource_ids(), account.private_key_path.exists()) == (
        [],
        set(),
        False,
    )


def test_missing_collection_reports_install_hint(account):
    account.write_inventory()
    account.environment |= {
        "ANSIBLE_COLLECTIONS_PATH": str(ROOT / "collections"),
        "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false",
    }
    assert "which are optional" in account.run_playbook("ec2", expected_status=2)


def test_unlaunched_host_is_not_contacted_by_name(account):
    account.write_inventory(variables={"ansible_ssh_executable": "false"})
    assert "Launch it with the playbook" in account.run_playbook("site", expected_status=2)


@pytest.mark.skipif(bool(get_lab_skip_reason()), reason=str(get_lab_skip_reason()))
def test_launched_instance_is_configured_by_site_playbook(account):
    """The test replaces cloud-init: it installs the key pair's public key for the image's account."""
    with Lab.create_temporary(f"ec2-{os.getpid()}", [HostSpec("image", "debian-13")]) as lab:
        ip_address = yaml.safe_load(lab.inventory.read_text())["all"]["hosts"]["image"]["ansible_host"]
        config, known_hosts = account.directory / "ssh_config", account.directory / "known_hosts"
        config.write_text(f"Host *\n  HostName {ip_address}\n  UserKnownHostsFile {known_hosts}\n  HashKnownHosts no\n")
        variables = {
            "ansible_ssh_common_args": f"-F {config}",
            "ansible_ssh_args": "",
            "gpufleet_scope": "system",
            "gpufleet_users": [{"name": "user1"}],
        }
        account.write_inventory(variables=variables, os="debian-13")
        launch = account.start_playbook("ec2")
        while launch.poll() is None and not account.get_instances():
            time.sleep(1)
        for key_pair in account.client.describe_key_pairs(IncludePublicKey=True)["KeyPairs"]:
            script = (
                "useradd -m admin; echo 'admin ALL=NOPASSWD: ALL' >/etc/sudoers.d/admin; mkdir ~admin/.ssh; "
                f"echo '{key_pair['PublicKey']}' >~admin/.ssh/authorized_keys"
            )
            lab.run_script("image", script).check_returncode()
        wait_for_output(launch)
        assert lab.run_script("image", "id user1").returncode == 0
        assert known_hosts.read_text().split()[0] == account.get_instances()["gpu1"]["InstanceId"]
        assert "changed=0" in account.run_playbook("site")  # with the generated address file
