"""GPU statuses, and the checks of Xids, ECC and the fabric.

Only the H100's output is recorded. The other XML has the elements of the `nvidia-smi -q -x` samples in Telegraf's tests
(schemas 11 to 13), and the log lines have the forms that Modal's GPU health guide and gpud quote.
"""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics import gpu_errors, gpu_status
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.checks import CannotCheckError
from tests.unit.host.facts.fake_hardware import H100_RECORDING, H100_UUID

PROCESS = "<processes><process_info><pid>725</pid><type>{}</type></process_info></processes>"
ECC_COUNTER = (
    "<ecc_mode><current_ecc>Enabled</current_ecc></ecc_mode>"
    "<ecc_errors><volatile><dram_uncorrectable>{}</dram_uncorrectable></volatile></ecc_errors>"
)
PENDING_REMAP = "<remapped_rows><remapped_row_pending>Yes</remapped_row_pending></remapped_rows>"
FAILED_REMAP = "<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>"
FABRIC = "<fabric><state>{}</state><status>{}</status></fabric>"


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ("<remapped_rows>N/A</remapped_rows>" + FABRIC.format("N/A", "N/A"), {}),
        ("<gpu_recovery_action>None</gpu_recovery_action>" + PROCESS.format("G"), {}),
        (PROCESS.format("C+G"), {"is_busy": True}),
        (
            "<ecc_errors><volatile><dram_correctable>9</dram_correctable><dram_uncorrectable>2</dram_uncorrectable>"
            "<sram_uncorrectable_parity>1</sram_uncorrectable_parity><sram_uncorrectable>N/A</sram_uncorrectable>"
            "</volatile><aggregate><dram_uncorrectable>7</dram_uncorrectable></aggregate></ecc_errors>",
            {"uncorrectable_error_count": 3},
        ),
        (PENDING_REMAP, {"has_pending_repair": True}),
        (FAILED_REMAP, {"has_unrepairable_memory": True}),
        ("<gpu_reset_status><reset_required>Yes</reset_required></gpu_reset_status>", {"recovery_action": "Reset"}),
        (FABRIC.format("Not Supported", "Success"), {}),
        (FABRIC.format("In Progress", "N/A"), {"fabric_state": "In Progress"}),
        (
            "<mig_mode><current_mig>Enabled</current_mig><pending_mig>Disabled</pending_mig></mig_mode>",
            {"has_mig": True, "has_pending_mig_mode": True},
        ),
    ],
)
def test_parse_gpu_statuses_maps_elements(elements, expected):
    prolog = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
    document = f'{prolog}<nvidia_smi_log><gpu id="00000000:01:00.0">{elements}</gpu></nvidia_smi_log>'
    (status,) = gpu_status.parse_gpu_statuses(document)
    assert {name: value for name, value in vars(status).items() if value} == expected


@pytest.mark.parametrize(("name", "is_busy"), [("idle.xml", False), ("busy.xml", True)])
def test_error_checks_pass_for_recorded_h100(gpu_host, fake_host, name, is_busy):
    fake_host.add_command("nvidia-smi -q -x", H100_RECORDING[name])
    gpu_host.assert_checks(gpu_errors.check_ecc, [("passed", "on GPU 0.")])
    gpu_host.assert_checks(gpu_errors.check_fabric, [])
    gpu_host.assert_checks(gpu_errors.check_xid, [("passed", "no Xid")])
    (gpu,) = gpu_host.create_context().gpu_statuses
    assert (gpu.uuid, gpu.is_busy, gpu.recovery_action, gpu.has_pending_mig_mode) == (H100_UUID, is_busy, "", False)


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ("", []),
        (ECC_COUNTER.format(0), [("passed", "No uncorrectable ECC error")]),
        (ECC_COUNTER.format(1), [("failed", "1 uncorrectable ECC error")]),
        (ECC_COUNTER.format("Unknown Error"), [("unchecked", "cannot read the ECC counters")]),
        (PENDING_REMAP, [("warning", "at its next reset")]),
        (FAILED_REMAP, [("failed", "cannot repair")]),
    ],
)
def test_check_ecc_reads_status_between_warnings(gpu_host, elements, expected):
    gpu_host.set_gpus(elements, warning="WARNING: infoROM is corrupted at gpu 0000:01:00.0\n")
    gpu_host.assert_checks(gpu_errors.check_ecc, expected)


@pytest.mark.parametrize(
    ("state", "status", "expected"),
    [
        ("N/A", "N/A", []),
        ("Completed", "Success", [("passed", "in a fabric")]),
        ("Completed", "Insufficient Resources", [("failed", "`Completed, Insufficient Resources` on GPU 0")]),
    ],
)
def test_check_fabric_uses_gpu_state_without_nvswitch_on_bus(gpu_host, state, status, expected):
    gpu_host.set_gpus(FABRIC.format(state, status))
    gpu_host.assert_checks(gpu_errors.check_fabric, expected)


@pytest.mark.parametrize(
    ("version", "service_status", "expected"),
    [
        ("580.178.04", 0, ("passed", "Fabric Manager runs")),
        ("580.178.04", 3, ("failed", "does not run")),
        ("570.172.08", 0, ("failed", "is 570.172.08, and must match the driver's 580.178.04")),
    ],
)
def test_check_fabric_requires_matching_fabric_manager(gpu_host, fake_host, version, service_status, expected):
    fake_host.add_command("nv-fabricmanager --version", f"Fabric Manager version is : {version}\n")
    fake_host.add_command("systemctl is-active nvidia-fabricmanager", status=service_status)
    gpu_host.assert_checks(gpu_errors.check_fabric, [expected], fabric_manager=True)


@pytest.mark.parametrize(
    ("log", "expected_states"),
    [
        ("Linux version 6.1", ["passed"]),
        ("NVRM: Xid (PCI:0000:57:00): 31, pid=1234", ["passed"]),
        ("NVRM: Xid (PCI:0000:10:1c): 63, pid=1896, Row Remapper: New row marked for remapping", ["warning"]),
        (
            "NVRM: Xid (PCI:0000:c6:00): 79, pid=1101234, name=nvc:[driver], GPU has fallen off the bus.\n" * 9,
            ["failed"],
        ),
        ("nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress", ["passed"]),
        ("nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 12020, Fatal, Link 46 egress sequence ID error", ["failed"]),
    ],
)
def test_evaluate_kernel_log_classifies_xids(log, expected_states):
    assert [check.state for check in gpu_errors.evaluate_kernel_log(log)] == expected_states


def test_check_xid_falls_back_to_dmesg(gpu_host, fake_host):
    fake_host.add_command("journalctl")
    with pytest.raises(CannotCheckError, match="cannot read the kernel's log"):
        list(gpu_errors.check_xid(gpu_host.create_context()))
    fake_host.add_command("dmesg", "NVRM: Xid (PCI:0000:01:00): 119, pid=1, Timeout")
    gpu_host.assert_checks(gpu_errors.check_xid, [("failed", "0000:01:00 reported Xid 119")])
