"""No message repeats a secret from a URL, and no URL with one is accepted into a lock."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import (
    PROGRESS_FILE,
    HostContext,
    HostSettings,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.redaction import (
    has_secret,
    redact_text,
    redact_value,
)
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._findings import Finding
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner.declaration_reader import read_declaration

SECRET_URLS = [
    "git+https://user:MARKER@example.org/a.git@v1",
    "https://MARKER@example.org/a.whl",
    "https://user:MARKER/with@MARKER@example.org/a",
    "https://user%40example.org:MARKER@example.org/a",
    "https://user@example.org:MARKER@example.org/a",
    "git+ssh://user:MARKER@example.org/a.git",
    "docker://$oauthtoken:MARKER@nvcr.io/nvidia/pytorch:25.02-py3",
    "user:MARKER@nvcr.io/nvidia/pytorch:25.02-py3",
    "MARKER@nvcr.io/nvidia/pytorch:25.02-py3",
    "https://example.org/a.whl?private_token=MARKER",
    "https://example.org/a.whl?version=1&X-Amz-Signature=MARKER",
    "https://conda.example.org/t/MARKER/channel",
    f"https://user:{'MARKER' * 50}@example.org/a",
]


@pytest.mark.parametrize("url", SECRET_URLS)
def test_redact_text_masks_secret(url):
    redacted = redact_text(f"fatal: unable to access '{url}': 403")
    assert "MARKER" not in redacted
    assert redacted.startswith("fatal: unable to access '")
    assert redacted.endswith("': 403")
    assert redact_text(redacted) == redacted
    assert has_secret(url)


@pytest.mark.parametrize(
    "text",
    [
        "a @ git+https://example.org/a.git@v1#egg=a",
        "git+https://example.org:8443/a.git@v1",
        "git+ssh://git@example.org/a.git@v1",
        "git+ssh://git@example.org:2222/a.git@release/1",
        "git+file:///srv/a@v1",
        "git@example.org:team/a.git",
        f"nvcr.io/nvidia/pytorch:25.02-py3@sha256:{'0' * 64}",
        f"docker://ubuntu:24.04@sha256:{'0' * 64}",
        f"localhost:5000/a@sha256:{'0' * 64}",
        "https://example.org/a.whl?download=1",
        "ssh -L 8888:localhost:8888 user1@login.example.org",
        "Write to mailto:admin@example.org, or start user@1000.service",
        "scp data user1@login.example.org:/home/user1",
        "a@git+https://example.org/a.git",
    ],
)
def test_redact_text_keeps_text_without_secret(text):
    assert redact_text(text) == text
    assert not has_secret(text)


@pytest.mark.parametrize("url", SECRET_URLS)
def test_read_declaration_rejects_secret_url_without_printing_it(url):
    declarations = [
        {"gpufleet_workspaces": {"name": "a", "pip": url}},
        {"gpufleet_workspaces": {"name": "a", "base_image": url}},
        {"gpufleet_images": {"name": "a", "source": url}},
        {"gpufleet_images": {"name": "a", "file": url}},
        {"gpufleet_envs": {"name": "a", "pip": url}},
        {"gpufleet_envs": {"name": "a", "pip": f"--extra-index-url {url}"}},
        {"gpufleet_envs": {"name": "a", "channels": url}},
        {"gpufleet_envs": {"name": "a", "conda": f"{url}::numpy"}},
        {"gpufleet_envs": {"name": "a", "file": url}},
        {"gpufleet_builds": {"name": "a", "git": url}},
        {"gpufleet_builds": {"name": "a", "archive": url}},
        {"gpufleet_cuda": {"version": "12.4", "archive": url}},
        {"gpufleet_network": {"mirrors": {"pypi": url}}},
        {"gpufleet_scope": url},
    ]
    for variables in declarations:
        with pytest.raises(DeclarationError) as raised:
            read_declaration(variables, "/site")
        assert "MARKER" not in str(raised.value), variables


def test_host_context_redacts_progress_and_command_output(tmp_path):
    host = HostContext(HostSettings(str(tmp_path)))
    with host.lock_prefix():
        host.report_progress(f"Fetching {SECRET_URLS[0]}")
        assert (tmp_path / PROGRESS_FILE).read_text() == "Fetching git+https://********@example.org/a.git@v1"
        with pytest.raises(HostError, match=r"cannot reach https://\*+@example.org/a.whl"):
            host.run_command(["sh", "-c", f"echo cannot reach {SECRET_URLS[1]}; false"])


def test_finding_redacts_message_and_fix():
    assert "MARKER" not in repr(Finding("error", "lock-failed", SECRET_URLS[0], SECRET_URLS[1]))


def test_redact_value_masks_nested_strings():
    value = {"urls": ["https://MARKER@example.org/a"], "count": 1}
    assert redact_value(value) == {"urls": ["https://********@example.org/a"], "count": 1}
