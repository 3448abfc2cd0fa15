import json
import os

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics import cuda_program, framework_program
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.context import (
    DiagnosticConfig,
    DiagnosticContext,
)
from tests.unit.host.facts.fake_hardware import (
    H100_RECORDING,
    add_executable,
    add_installed_driver,
    add_pci_device,
    add_process,
    add_recorded_h100,
)

KERNEL = "6.12.43-amd64"


class FakeGpuHost:
    """A FakeHost with a working driver and two idle GPUs, GPU-0 and GPU-1."""

    kernel = KERNEL

    def __init__(self, host):
        self.host = host
        host.add_user("nobody", 65534, home="/nonexistent")
        host.write_files({"/proc/sys/kernel/osrelease": KERNEL})
        for module in (cuda_program, framework_program):
            host.filesystem.add_real_file(module.__file__)
        for bus in (1, 2):
            add_pci_device(host, f"0000:0{bus}:00.0", driver="nvidia")
        add_executable(host, "/usr/bin/python3")
        add_recorded_h100(host)
        add_installed_driver(host, KERNEL, "580.178.04")
        self.set_gpus("", "")
        host.add_command("journalctl --dmesg", H100_RECORDING["kernel.log"])
        host.add_command("ldconfig", "\tlibnccl.so.2 (libc6,x86-64) => /lib/x86_64-linux-gnu/libnccl.so.2\n")
        self.add_program("/usr/bin/python3 -I - launch", {"dma_buf": True})
        self.add_program("/usr/bin/python3 -I - reduce", {})

    def set_gpus(self, *elements_by_gpu, warning=""):
        """Make `nvidia-smi -q -x` report one GPU for each XML fragment in `elements_by_gpu`."""
        gpus = "".join(f"<gpu><uuid>GPU-{index}</uuid>{xml}</gpu>" for index, xml in enumerate(elements_by_gpu))
        self.host.add_command("nvidia-smi -q -x", f"{warning}<nvidia_smi_log>{gpus}</nvidia_smi_log>\n{warning}")

    def add_program(self, pattern, *results, log="", **options):
        """Make the diagnostic program that matches `pattern` print `log` and `results`."""
        lines = (f"{cuda_program.RESULT_PREFIX}{json.dumps(result)}" for result in results)
        self.host.add_command(pattern, "\n".join([log, *lines]), **options)

    def add_slurm_node(self, state="IDLE", gres="gpu:h100:2", reason="", job_ids=""):
        add_process(self.host, 900, "slurmd", arguments=["-N", "node1"])
        node = f"NodeName=node1 Arch=x86_64\n   Gres={gres}\n   State={state} ThreadsPerCore=1\n"
        self.host.add_command("env -i scontrol --all show node", node + (reason and f"   Reason={reason}\n"))
        self.host.add_command("env -i squeue", job_ids)
        self.host.add_command("scontrol (create|delete)")
        self.host.add_command("scontrol update", stderr="Requested reservation is invalid", status=1)

    def add_rdma_port(self, name, state="4: ACTIVE", physical_state="5: LinkUp", link_layer="InfiniBand"):
        attributes = {
            "state": state,
            "phys_state": physical_state,
            "link_layer": link_layer,
            "rate": "200 Gb/sec (4X HDR)",
        }
        self.host.write_files(
            {f"/sys/class/infiniband/{name}/ports/1/{key}": f"{value}\n" for key, value in attributes.items()}
        )

    def create_context(self, **config):
        return DiagnosticContext(self.host.context, DiagnosticConfig(**config))

    def assert_checks(self, layer, expected, **config):
        """Assert that `layer` yields the (state, part of the message or fix) pairs in `expected`."""
        checks = list(layer(self.create_context(**config)))
        assert [check.state for check in checks] == [state for state, _ in expected], checks
        for check, (_, expected_text) in zip(checks, expected, strict=True):
            assert expected_text in f"{check.message} {check.fix}"


@pytest.fixture
def gpu_host(fake_host, monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "node1", KERNEL, "#1", "x86_64")))
    return FakeGpuHost(fake_host)
