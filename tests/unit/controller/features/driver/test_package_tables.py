"""Tests the driver, Docker and Container Toolkit packages that systems.toml lists for each OS."""

from dataclasses import replace

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts.driver_packages import (
    get_kernel_module_type,
    is_driver_package,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.transactions import (
    is_nvidia_repository_url,
)
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from ansible_collections.gpufleet.stack.plugins.plugin_utils._platforms.systems import (
    ARCHITECTURES,
    get_operating_system,
    list_supported_systems,
)
from tests.unit.builders import A100, TODAY, build_declaration, build_facts, get_spec

DRIVER_ROWS = [
    pytest.param(
        os_name, arch, row, module_type, id=f"{os_name}-{arch}-{row.source}-{row.first}-{module_type}-{row.signed}"
    )
    for os_name in list_supported_systems()
    for arch in ARCHITECTURES
    for row in get_operating_system(os_name, arch).driver
    for module_type in row.modules
]


@pytest.mark.parametrize(("os_name", "arch", "row", "module_type"), DRIVER_ROWS)
def test_driver_row_is_planned_and_recognised_after_installation(tmp_path, os_name, arch, row, module_type):
    first_branch = max(
        row.first, get_operating_system(os_name, arch).first_from_nvidia if row.source == "nvidia" else 0
    )
    release = f"{min(max(first_branch, 580), row.last)}.1.01"
    declaration = build_declaration(driver={"version": release, "source": row.source, "kernel_modules": module_type})

    def plan_host(facts):
        return plan_fleet({"node": declaration}, {"node": facts}, LockStore(tmp_path), TODAY)["node"]

    facts = build_facts(A100, os=os_name, arch=arch, secure_boot=row.signed, is_root=True)
    plan = plan_host(facts)
    if first_branch > row.last:
        assert [finding.code for finding in plan.findings] == ["driver-not-offered"]
        return
    spec = get_spec(plan, "driver", "driver")
    assert (spec.version, spec.kernel_modules, bool(spec.headers_package)) == (release, module_type, not row.signed)
    assert all(is_driver_package(package) and "{" not in package for package in spec.packages)
    assert set(map(get_kernel_module_type, spec.packages)) <= {"", module_type}
    nvidia_urls = filter(
        is_nvidia_repository_url, (repository.url for repository in spec.repository_config.repositories)
    )
    expected_suffixes = ["sbsa" if arch == "aarch64" else arch] if row.source == "nvidia" else []
    assert [url.rpartition("/")[2] for url in nvidia_urls] == expected_suffixes
    installed_facts = replace(facts, driver_packages=dict.fromkeys(spec.packages, release), driver_source=row.source)
    assert get_spec(plan_host(installed_facts), "driver", "driver") == spec


@pytest.mark.parametrize("os_name", list_supported_systems())
def test_system_has_nvidia_driver_docker_and_container_toolkit(os_name):
    system, network = get_operating_system(os_name), build_declaration().network
    assert "nvidia" in {row.source for row in system.driver}
    for row in (system.docker, system.container_toolkit):
        assert row.packages
        assert len(system.build_repository_config(row, network).repositories) == len(row.repositories)
