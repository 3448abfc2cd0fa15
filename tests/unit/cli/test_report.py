"""Tests of the report for 1,000 synthetic hosts, in Chromium. REPORT_PICTURE=docs/report.png saves a screenshot."""

import os
import shutil
from datetime import UTC, date, datetime

import pytest
from playwright.sync_api import sync_playwright

from gpufleet import Check, HostResult
from gpufleet._doctor import build_host_diagnosis
from gpufleet._report.lifetimes import list_end_of_life_dates
from gpufleet._report.page import render_report_page

NOW = datetime(2027, 1, 4, 9, 30, tzinfo=UTC)
TRAIN_ENV = {"env train": {"python": "3.12.11", "cuda": "12.8", "pip": ["numpy==2.3.3", "torch==2.8.0+cu128"]}}
STACKS = {  # by group: host count, GPUs, driver, distribution, components
    "h100": (448, ["10de:2330"] * 8, "580.95.05", "ubuntu-24.04", {"cuda 12.8": {"cudnn": "9.10.2"}, **TRAIN_ENV}),
    "a100": (320, ["10de:20b0"] * 4, "580.95.05", "rocky-9.6", {"cuda 12.4": {"cudnn": "9.1.1"}, **TRAIN_ENV}),
    "l40s": (
        168,
        ["10de:26b9"] * 4,
        "595.58.03",
        "debian-13",
        {"env infer": {"python": "3.13.7", "pip": ["jax==0.7.2"]}},
    ),
    "v100": (64, ["10de:1db4"] * 2, "535.261.03", "ubuntu-22.04", {"env course": {"python": "3.10.18"}}),
}
PASSED_CHECKS = [Check("passed", "It works.", layer=layer) for layer in ("disks", "bus", "driver", "cuda")]
XID_CHECK = Check(
    "failed",
    "The GPU at 0000:3b:00 reported Xid 79: it has fallen off the bus.",
    "Drain the host and reboot it.",
    "xid",
)
FABRIC_CHECK = Check(
    "failed", "Fabric Manager does not run, and CUDA needs it with an NVSwitch.", "Run `gpufleet apply`.", "fabric"
)
REBOOT_CHECK = Check(
    "warning", "A reboot is pending: a new MIG mode waits on GPU 0.", "Run `gpufleet upgrade`.", "reboot"
)
DRIFT_CHECK = Check(
    "warning", "The host differs from its declaration. A run would repair env train.", "Run `gpufleet apply`.", "drift"
)
BUSY_CHECK = Check("unchecked", "Not checked: Slurm has jobs here, which may hold any GPU.", "", "cuda")


def build_diagnosis(group, number):
    _, gpus, driver, system, components = STACKS[group]
    resolved = {
        "gpus": gpus,
        "driver": driver,
        "kernel_modules": "open" * (group != "v100"),
        "os": system,
        "arch": "x86_64",
        "parts": components,
    }
    if number % 211 == 77:
        return build_host_diagnosis(HostResult("unreachable", error="No route to host", resolved=resolved), {})
    applies_by_check = {
        XID_CHECK: number % 157 == 40,
        FABRIC_CHECK: group == "h100" and number in (301, 302),
        REBOOT_CHECK: group == "a100" and 96 < number <= 128,
        DRIFT_CHECK: number % 97 == 13,
        BUSY_CHECK: group == "h100" and 160 < number <= 224,
    }
    checks = [*PASSED_CHECKS, *(check for check, applies in applies_by_check.items() if applies)]
    result = HostResult("ok", changes=("repair env train",) * applies_by_check[DRIFT_CHECK], resolved=resolved)
    return build_host_diagnosis(result, {"checks": map(vars, checks), "groups": [group]})


FLEET = {
    f"{group}-{number}": build_diagnosis(group, number)
    for group, (count, *_) in STACKS.items()
    for number in range(1, count + 1)
}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, timeout=180_000)


@pytest.fixture
def open_report(browser, tmp_path):
    """Return a function that opens the report of `hosts`. A console message or a subrequest fails the test."""
    context = browser.new_context(viewport={"width": 1360, "height": 1000}, offline=True)
    context.set_default_timeout(120_000)
    page, errors, report_path = context.new_page(), [], tmp_path / "report.html"
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("request", lambda request: request.url == report_path.as_uri() or errors.append(request.url))

    def open_report(hosts=FLEET):
        report_path.write_text(render_report_page(hosts, NOW, exercised=True), encoding="utf-8")
        page.goto(report_path.as_uri())
        return page

    yield open_report
    context.close()
    assert errors == []


def list_visible_hosts(page):
    return page.eval_on_selector_all("tr[data-host]:not([hidden])", "rows => rows.map(row => row.dataset.host)")


def find_hosts_with_check(check):
    return {name for name, diagnosis in FLEET.items() if check in diagnosis.checks}


def test_report_shows_all_stacks_in_first_viewport(open_report):
    page = open_report()
    assert page.inner_text("h1") == "1,000 hosts, 5,664 GPUs"
    assert list_visible_hosts(page)[:3] == ["a100-1", "a100-2", "a100-3"]
    cards = page.locator("#stacks li").all()
    assert [card.locator(".cell").count() for card in cards] == [448, 320, 168, 64]
    assert "torch 2.8.0+cu128" in cards[0].inner_text()
    assert all(box["y"] + box["height"] < 900 for box in (card.bounding_box() for card in cards))
    assert page.locator("#findings li").count() == 6
    assert "ended 2026-06-30" in page.locator("#lifetimes li", has_text="Driver 535").inner_text()
    assert len(page.content()) < 10**6
    if screenshot_path := os.environ.get("REPORT_PICTURE"):
        page.screenshot(path=screenshot_path)


def test_report_filters_combine_and_clear(open_report):
    page = open_report()
    page.click(".tile.broken")
    assert set(list_visible_hosts(page)) == find_hosts_with_check(XID_CHECK) | find_hosts_with_check(FABRIC_CHECK)
    assert page.locator("#stacks .cell:not(.faded)").count() == len(list_visible_hosts(page))
    page.select_option("#group", "group-h100")
    page.fill("#search", "FABRIC manager")
    assert list_visible_hosts(page) == ["h100-301", "h100-302"]
    assert page.inner_text("#shown") == "2 of 1,000 hosts"
    assert page.locator("#stacks li:visible").count() == page.locator("#findings li:visible").count() == 1
    page.click("#clear")
    assert len(list_visible_hosts(page)) == 1000

    for selector, expected in {
        ".tile.reboot": find_hosts_with_check(REBOOT_CHECK),
        ".tile.drift": find_hosts_with_check(DRIFT_CHECK),
        ".tile.ending": {name for name in FLEET if name[:4] in ("v100", "l40s")},
    }.items():
        page.click(selector)
        assert set(list_visible_hosts(page)) == expected
    page.click("#clear")
    page.locator("#findings li", has_text="Xid 79").locator("button").click()
    assert set(list_visible_hosts(page)) == find_hosts_with_check(XID_CHECK)


def test_report_opens_host_details_by_mouse_and_keyboard(open_report):
    page = open_report()
    page.click(".cell[data-host=h100-13]")
    assert page.inner_text("#subject") == "h100-13"
    assert page.locator("dialog .checks li").count() == 5
    assert "repair env train" in page.inner_text("dialog")
    page.keyboard.press("Escape")
    page.press("tr[data-host=h100-77] button", "Enter")
    assert "No route to host" in page.inner_text("dialog")


def test_report_escapes_host_values_and_fits_narrow_viewport(open_report):
    text = """</template><script>console.log(1)</script><img src=x onerror=console.log(1)>'"{{ 7 * 7 }}"""
    checks = [vars(Check("failed", text, f"`{text}", "envs"))]
    resolved = {"gpus": [text], "os": text, "parts": {text: {"python": text}}}
    page = open_report(
        {
            text: build_host_diagnosis(
                HostResult("failed", (text,), resolved=resolved), {"checks": checks, "groups": [text]}
            )
        }
    )
    page.select_option("#group", index=1)
    assert list_visible_hosts(page) == [text]
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.click("#stacks .cell")
    assert page.inner_text("dialog").count(text) == 4
    assert page.locator("img").count() == 0


def test_list_end_of_life_dates_matches_release_series():
    resolved = {"driver": "615.1", "os": "rocky-9.4", "parts": {"env a": {"python": "3.1.5"}, "b": {"python": "3.10"}}}
    assert dict(list_end_of_life_dates(resolved)) == {
        "Driver 615": None,
        "rocky-9.4": date(2032, 5, 31),
        "Python 3.1": None,
        "Python 3.10": date(2026, 10, 31),
    }
