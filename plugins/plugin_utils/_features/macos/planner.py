"""Plans a legacy Mac. It shares only the compatibility tables and the stages of a run with Linux hosts."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from ....module_utils._facts.host_facts import HostFacts
from ....module_utils._resources.files.resource import FILES, FileSpec
from ....module_utils._resources.macos.resource import MAC, MacBuildSpec, MacComponentSpec, MacSpec
from ....module_utils._utils.errors import HostError
from ....module_utils._utils.versions import get_major_minor
from ..._compatibility import CompatibilityTables, Stack, check_compatibility, load_tables
from ..._feature_api import templates
from ..._feature_api.resource import Resource
from ..._findings import Finding
from .config import MacInstallerConfig, MacosConfig, MacosSettings

_OS_NAME_PREFIX = "macos-"


@dataclass(frozen=True)
class MacPlan:
    """Checks and plans one host that has `gpufleet_macos`. `facts` is None if it was not probed."""

    declaration: MacosConfig
    desired: MacosSettings
    facts: HostFacts | None
    today: date

    def list_findings(self) -> tuple[Finding, ...]:
        """Return the findings about the Mac's stack. Those in `gpufleet_accept` become notes."""
        findings: list[Finding] = list(check_compatibility(self._stack, self._tables, self.today))
        if (build := self._macos_build) and not self._stack.driver:
            message = f"No web driver is known for macOS build {build}, and each loads on only one build."
            fix = f'Add NVIDIA\'s: gpufleet_tables: {{web_drivers: [{{build: {build}, driver: "387.10..."}}]}}.'
            findings.append(Finding("error", "web-driver-mismatch", message, fix))
        if not (self._macos_facts or (build and self._stack.gpus)):
            message = "The Mac's build and GPU are not known, so only part of its stack is checked."
            fix = "Set gpufleet_macos.build and gpufleet_hardware."
            findings.append(Finding("unknown", "hardware-unknown", message, fix))
        return tuple(
            replace(finding, severity="note") if finding.code in self.declaration.accept else finding
            for finding in findings
        )

    def get_resolved_stack(self) -> dict[str, Any]:
        """Return the Mac's hardware and versions, for the plan's report."""
        components = {name: value for name, value in vars(self._stack).items() if value}
        os_name = f"{_OS_NAME_PREFIX}{self._stack.macos}"
        return {**components, "gpus": list(self._stack.gpus), "os": os_name, "parts": {}}

    def plan_resources(self, prefix: PurePosixPath) -> Iterator[Resource[Any]]:
        """Yield the resources of the probed host, whose software is installed in `prefix`."""
        if self.facts and not self._macos_facts:
            raise HostError(f"This host runs {self.facts.os}, and has gpufleet_macos. Set that variable only for Macs.")
        if not (self._capabilities and self._stack.driver):
            raise HostError(
                "This Mac has no NVIDIA GPU and web driver that are in the tables. Exclude it from the run."
            )
        yield Resource(MAC, self._build_mac_spec(prefix, self._stack.driver))
        yield Resource(FILES, (FileSpec(f"{prefix}/init.sh", self._render_template("init.sh", prefix)),))

    @staticmethod
    def list_usage_hints(prefix: PurePosixPath) -> tuple[str, ...]:
        """Return the commands with which users try the software in `prefix`."""
        return f"source {prefix}/init.sh  # in each new shell", "deviceQuery; cuda-smi  # the GPU, and its free memory"

    @cached_property
    def _tables(self) -> CompatibilityTables:
        return load_tables(self.declaration.tables)

    @property
    def _macos_facts(self) -> HostFacts | None:
        return self.facts if self.facts and self.facts.macos_build else None

    @property
    def _macos_build(self) -> str | None:
        """Return the probed build, else the declared one. A web driver loads on only one build."""
        return self._macos_facts.macos_build if self._macos_facts else self.desired.build

    @cached_property
    def _stack(self) -> Stack:
        hardware = self._macos_facts or self.declaration.hardware
        web_driver = self._tables.web_drivers.get(self._macos_build or "")
        return Stack(
            gpus=tuple(hardware.gpus or ()),
            macos=(hardware.os or f"{_OS_NAME_PREFIX}10.13").removeprefix(_OS_NAME_PREFIX),
            driver=str(web_driver) if web_driver else None,
            xcode=self.desired.xcode.version,
            cuda=self.desired.cuda.version,
            cudnn=self.desired.cudnn.version if self.desired.cudnn else None,
        )

    @cached_property
    def _capabilities(self) -> list[str]:
        return sorted({str(gpu.capability) for gpu in self._tables.iter_known_gpus(self._stack.gpus)})

    @property
    def _toolkit_path(self) -> str:
        return f"/Developer/NVIDIA/CUDA-{get_major_minor(self.desired.cuda.version)}"

    @property
    def _xcode_path(self) -> str:
        return f"/Applications/Xcode_{self.desired.xcode.version}.app"

    def _build_mac_spec(self, prefix: PurePosixPath, driver_version: str) -> MacSpec:
        desired = self.desired
        downloads = PurePosixPath(desired.downloads)

        def build_component_spec(installer: MacInstallerConfig, destination: str) -> MacComponentSpec:
            return MacComponentSpec(installer.version, str(downloads / installer.file), destination)

        return MacSpec(
            accepts_licenses=desired.accept_licenses,
            web_driver=MacComponentSpec(driver_version, str(downloads / f"WebDriver-{driver_version}.pkg")),
            xcode=build_component_spec(desired.xcode, self._xcode_path),
            cuda=build_component_spec(desired.cuda, self._toolkit_path),
            cudnn=build_component_spec(desired.cudnn, self._toolkit_path) if desired.cudnn else None,
            builds=tuple(self._iter_build_specs(prefix)),
            smoke_test_command=self._render_template("trial.sh", prefix),
        )

    def _iter_build_specs(self, prefix: PurePosixPath) -> Iterator[MacBuildSpec]:
        tool_paths = (f"{prefix}/bin/deviceQuery", f"{prefix}/bin/cuda-smi")
        yield MacBuildSpec("deviceQuery and cuda-smi", self._render_template("tools.sh", prefix), tool_paths)
        if pytorch := self.desired.pytorch:
            # Each recipe has its own directory, so that the previous PyTorch remains usable while the next is built.
            recipe = self._render_template("pytorch.sh", prefix, generation="")
            digest = hashlib.sha256(recipe.encode()).hexdigest()[:12]
            script = self._render_template("pytorch.sh", prefix, generation=f"pytorch-{digest}")
            output_paths = (f"{prefix}/pytorch/bin/python", f"{prefix}/pytorch/torch")
            name = f"PyTorch for capability {', '.join(self._capabilities)}"
            yield MacBuildSpec(name, script, output_paths, (pytorch.python,))

    def _render_template(self, template: str, prefix: PurePosixPath, **values: str) -> str:
        paths = {"prefix": prefix, "toolkit": self._toolkit_path, "xcode": self._xcode_path}
        return templates.render_template(
            "macos", template, mac=self.desired, capabilities=self._capabilities, **paths, **values
        )
