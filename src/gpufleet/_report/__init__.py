"""Implements `report`, which writes the state of the fleet as one HTML page."""

import os
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Unpack

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.checks import Check
lazy from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem
lazy from ansible_collections.gpufleet.stack.plugins.plugin_utils._diagnostics.plan_checks import build_plan_checks

from .._doctor import Diagnosis, build_host_diagnosis, doctor
from .._options import InventorySources, Options
from .._runs import plan
lazy from .page import render_report_page


def report(
    inventory: InventorySources,
    output: str | os.PathLike[str],
    *,
    exercise: bool = False,
    offline: bool = False,
    **options: Unpack[Options],
) -> Diagnosis:
    """Write a self-contained HTML page about the hosts of `inventory` to `output`, and return their diagnosis.

    Hosts are inspected as by `doctor`. With `exercise`, GPU workloads run too. With `offline`, no host is contacted.
    """
    path = Path(output)
    if exercise and offline:
        return Diagnosis("invalid", errors=("Hosts cannot be exercised offline. Specify only one of them.",))
    if path.is_dir():
        return Diagnosis("invalid", errors=(f"{path} is a directory. Specify a file, such as report.html.",))
    diagnosis = (
        _build_offline_diagnosis(inventory, options) if offline else doctor(inventory, exercise=exercise, **options)
    )
    if diagnosis.status in ("invalid", "cancelled"):
        return diagnosis
    page = render_report_page(diagnosis.hosts, datetime.now().astimezone(), exercised=exercise, contacted=not offline)
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_text(page, encoding="utf-8")
        else:
            filesystem.write_file(path.resolve(), page)
    except OSError as error:
        return replace(diagnosis, status="invalid", errors=(f"{path} cannot be written: {error.strerror}.",))
    return diagnosis


def _build_offline_diagnosis(inventory: InventorySources, options: Options) -> Diagnosis:
    result = plan(inventory, offline=True, **options)
    offline_check = Check(
        "unchecked", "The host was not contacted.", "Make the report without --offline.", "connection"
    )
    hosts = {
        name: build_host_diagnosis(host, {"checks": map(vars, (offline_check, *build_plan_checks(host.findings)))})
        for name, host in result.hosts.items()
    }
    status = "invalid" if result.status == "refused" and not hosts else result.status  # a lock cannot be read
    return Diagnosis(**vars(replace(result, hosts=hosts, status=status)))
