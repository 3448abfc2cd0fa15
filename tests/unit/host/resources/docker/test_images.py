"""The `docker_images` resource type."""

import base64
import json
import os
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.docker.images import (
    DOCKER_IMAGES,
    DockerImageSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import docker_api
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import RecoverableError
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.oci_client import RegistryCredential

NAME, REFERENCE = "registry.example.org/torch:1", f"registry.example.org/torch@sha256:{'a' * 64}"
IMAGE = DockerImageSpec(NAME, REFERENCE, 10**9)


def add_images(host, ids_by_name):
    host.docker_responses.update({f"/images/{name}/json": {"Id": image_id} for name, image_id in ids_by_name.items()})


@pytest.fixture(autouse=True)
def post_requests(host):
    """Install a running fake Docker, and return the headers of its POST requests by endpoint."""
    headers_by_endpoint = {}

    def stream_post_request(path, headers=None):
        url = urlsplit(path)
        headers_by_endpoint[endpoint := url.path.rpartition("/")[2]] = headers
        add_images(host, {parse_qs(url.query)["fromImage" if endpoint == "create" else "repo"][0]: "locked"})
        if endpoint == "create":
            yield {"status": "Downloading", "progressDetail": {"current": 10**6, "total": 10**9}, "id": "layer"}

    os.makedirs("/var/lib/docker")
    host.add_command("systemctl is-active docker", "active\n")
    host.docker_responses["/info"] = {"DockerRootDir": "/var/lib/docker"}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(docker_api, "stream_post_request", stream_post_request)
        yield headers_by_endpoint


@pytest.mark.parametrize(
    ("image", "ids_by_name", "expected_endpoints"),
    [
        (IMAGE, {}, ["create", "tag"]),
        (IMAGE, {NAME: "other"}, ["create", "tag"]),
        (IMAGE, {REFERENCE: "locked", NAME: "other"}, ["tag"]),
        (IMAGE, {REFERENCE: "locked", NAME: "locked"}, []),
        (replace(IMAGE, name=REFERENCE), {}, ["create"]),
    ],
)
def test_image_is_pulled_and_tagged_as_needed(host, post_requests, image, ids_by_name, expected_endpoints):
    add_images(host, ids_by_name)
    summaries = host.apply_until_converged(DOCKER_IMAGES, (image,))
    assert summaries == ([f"pull {image.name} into Docker"] if expected_endpoints else [])
    assert list(post_requests) == expected_endpoints


def test_credential_is_sent_in_registry_auth_header(host, post_requests):
    host.start_run(secrets={"token": "registry-token"})
    credential = RegistryCredential("registry.example.org", "token", "user1")
    host.apply_until_converged(DOCKER_IMAGES, (replace(IMAGE, credential=credential),))
    auth_config = json.loads(base64.urlsafe_b64decode(post_requests["create"]["X-Registry-Auth"]))
    assert auth_config == {"username": "user1", "password": "registry-token", "serveraddress": "registry.example.org"}


def test_stopped_daemon_is_not_queried(host):
    add_images(host, {REFERENCE: "locked", NAME: "locked"})
    host.add_command("systemctl is-active docker", "inactive\n", status=3)
    host.add_command("systemctl cat docker", "[Unit]\n")
    assert host.plan_changes(DOCKER_IMAGES, (IMAGE,)) == [f"pull {NAME} into Docker, if it lacks it once it runs"]


def test_pull_fails_without_disk_space(host, post_requests):
    host.filesystem.set_disk_usage(2 * 10**9)
    with pytest.raises(RecoverableError, match=r"has 2\.0 GB free, and the pull needs 3\.0 GB"):
        host.apply_changes(DOCKER_IMAGES, (IMAGE,))
    assert post_requests == {}


def test_pull_fails_if_daemon_does_not_respond(host):
    host.docker_responses.clear()
    with pytest.raises(RecoverableError, match="does not respond"):
        host.apply_changes(DOCKER_IMAGES, (IMAGE,))
