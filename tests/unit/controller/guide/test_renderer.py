"""Tests of the rendered guide: it describes only what is declared, escapes all values, and contains no secret."""

import re
from xml.etree import ElementTree

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._guide import GuideError, build_guide_context, render_guide
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from tests.unit.builders import TODAY, build_declaration

SERVER = {"hardware": {"gpus": "H100", "os": "debian-13", "driver": "580"}}
MARKUP_TEXT = "<script>alert(1)</script> *a* | `b` {{ 7 * 7 }} ]]>"


@pytest.fixture
def render_files(tmp_path):
    """Return a function that renders the guide for `hosts`, which all declare `variables`."""

    def render_files(hosts=("server",), **variables):
        declarations = dict.fromkeys(hosts, build_declaration(tmp_path, **SERVER | variables))
        plans = plan_fleet(declarations, {}, LockStore(tmp_path, offline=True), TODAY, groups={"all": list(hosts)})
        return render_guide(build_guide_context(plans[hosts[0]].fleet, plans, {}))

    return render_files


def list_chapters(files):
    return [line[3:] for line in files["guide.md"].splitlines() if line.startswith("## ")]


def test_guide_for_minimal_server_has_three_chapters(render_files):
    assert list_chapters(render_files()) == ["Connect", "The machines", "Check the GPU"]


def test_guide_describes_only_present_items(render_files):
    assert "torch.ones" in render_files(envs={"name": "train", "pip": "torch"})["guide.md"]
    assert "train" not in render_files(envs={"name": "train", "state": "absent"})["guide.md"]
    assert "Compile CUDA code" in list_chapters(render_files(cuda={"version": "12.4"}))


def test_guide_contains_no_secret(render_files):
    files = render_files(
        network={"proxy": "http://me:SECRET@proxy:3128"},
        ngc={"api_key": "SECRET"},
        users={"name": "user1", "ngc_api_key": "SECRET", "docker": "group"},
        registries={"registry": "ghcr.io", "username": "u", "password": "SECRET"},
    )
    assert "Your NGC key" in list_chapters(files)
    assert not any("SECRET" in text for text in files.values())


def test_guide_escapes_markup_in_declared_text(render_files, tmp_path):
    (tmp_path / "section.md").write_bytes(f"\ufeff## Règles\r\n\r\n{MARKUP_TEXT} [x](javascript:alert(1))\r\n".encode())
    guide = {"title": MARKUP_TEXT, "sections": {"file": "section.md", "after": "connect"}}
    files = render_files(guide=guide, access={"vpn": {"name": MARKUP_TEXT}})
    assert list_chapters(files)[:2] == ["Connect", "Règles"]
    assert "&lt;script&gt;alert(1)&lt;/script&gt; *a* | `b` {{ 7 * 7 }} ]]&gt;</h1>" in files["guide.html"]
    assert "<script>alert" not in files["guide.html"]
    assert 'href="javascript' not in files["guide.html"]
    assert MARKUP_TEXT[:10] in "".join(ElementTree.fromstring(files["way-in.svg"]).itertext())


def test_guide_labels_code_blocks_in_markdown_and_html(render_files):
    files = render_files()
    assert "*On your own computer:*\n\n```sh on=you\n" in files["guide.md"]
    assert "*On gpu-server:*\n\n```sh on=gpu-server\nnvidia-smi" in files["guide.md"]
    assert files["guide.html"].count("On gpu-server") == files["guide.md"].count("On gpu-server")


def test_html_page_is_self_contained(render_files):
    page = render_files()["guide.html"]
    assert 'download="gpu-ssh.sh"' in page
    assert "<svg" in page
    assert " src=" not in page


def test_site_templates_override_default_chapters(render_files, tmp_path):
    (chapter_directory := tmp_path / "de/chapters").mkdir(parents=True)
    (chapter_directory / "connect.md.j2").write_text("## Verbinden\n\n`ssh {{ site.logins[0].name }}`")
    (chapter_directory / "gpu.md.j2").write_text("")
    assert list_chapters(render_files(guide={"templates": "de"})) == ["Verbinden", "The machines"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"\n{% if %}", r"gpu\.md\.j2, line 2: Expected"),
        (b"\n{{ site.nothing }}", r"gpu\.md\.j2, line 2: .*nothing"),
        ("## Prüfen".encode("cp1252"), r"gpu\.md\.j2 is not UTF-8"),
    ],
)
def test_invalid_template_error_names_file(render_files, tmp_path, content, expected_message):
    (tmp_path / "de/chapters").mkdir(parents=True)
    (tmp_path / "de/chapters/gpu.md.j2").write_bytes(content)
    with pytest.raises(GuideError, match=expected_message):
        render_files(guide={"templates": "de"})


def test_unclosed_code_fence_ends_with_its_section(render_files, tmp_path):
    (tmp_path / "section.md").write_text("## The machines\n\n```sh\nquota\n")
    page = render_files(guide={"sections": {"file": "section.md", "after": "connect"}})["guide.html"]
    assert re.findall(r'<h2 id="(.*?)"', page) == ["connect", "the-machines", "the-machines-1", "check-the-gpu"]


def test_guide_summarizes_large_fleet(render_files):
    files = render_files(hosts=[f"server{index}" for index in range(300)])
    assert len(files["guide.md"].splitlines()) < 70
    assert "297 more" in files["way-in.svg"]
