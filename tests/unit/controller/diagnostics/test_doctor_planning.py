"""The controller's part of the doctor: each host's configuration, the NCCL pairs, and the overall condition."""

import pytest

import gpufleet
from ansible_collections.gpufleet.stack.plugins.module_utils._facts.host_facts import HostFacts
from ansible_collections.gpufleet.stack.plugins.plugin_utils._diagnostics import pairing, plan_checks
from ansible_collections.gpufleet.stack.plugins.plugin_utils._diagnostics.config import build_diagnostic_config
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import HardwareRecord
from gpufleet._doctor import build_host_diagnosis
from tests.unit.builders import build_declaration

H100_FACTS = HostFacts("debian-13", "x86_64", "2.41", "6.12", ("10de:2330",), {}, "/root", is_root=True)


def test_build_diagnostic_config_selects_environments_that_target_host():
    targets = [{"name": "own", "group": "big"}, {"name": "same", "gpus": "H100"}, {"name": "old", "gpus": "V100"}]
    targets += [{"name": "arm", "gpus": "GH200", "arch": "aarch64"}, {"name": "other", "group": "small"}]
    envs = [{"name": target["name"], "targets": target["name"]} for target in targets]
    envs += [{"name": "all"}, {"name": "removed", "state": "absent"}]
    hardware = HardwareRecord(arch="x86_64", glibc="2.41", gpus=("10de:2330",) * 8)
    config = build_diagnostic_config(build_declaration(targets=targets, envs=envs), H100_FACTS, hardware, ["big"])
    assert (config.envs, config.expected_gpu_count) == (("own", "same", "all"), 8)


def test_assign_nccl_partners_pairs_every_idle_host_within_its_kind():
    properties = {"has_rdma": False, "is_slurm_node": True, "library": "libnccl.so.2"}
    peers = {f"a{index}": pairing.NcclPeer("a", **properties) for index in range(5)}
    peers["busy"] = pairing.NcclPeer("a", **properties, skip_reason="every GPU is in use")
    peers["b"] = pairing.NcclPeer("b", **properties)
    assert pairing.assign_nccl_partners(peers) == {"a0": ["a1"], "a2": ["a3", "a4"]}
    for name in ("busy", "b"):
        assert [check.state for check in pairing.report_unpaired_peer(peers[name])] == ["unchecked"]


@pytest.mark.parametrize(
    ("has_rdma", "result", "expected_state", "expected_message"),
    [
        (True, {"network": "IB", "gpudirect": True}, "passed", "over IB with GPUDirect"),
        (True, {"network": "Socket", "gpudirect": False}, "warning", "over TCP"),
        (True, {"error": "timed out"}, "failed", "timed out"),
        (False, {"error": "timed out"}, "warning", "timed out"),
        (True, {"spared": "every GPU is in use"}, "unchecked", "in use"),
    ],
)
def test_evaluate_nccl_result_depends_on_network(has_rdma, result, expected_state, expected_message):
    peers = dict.fromkeys("ab", pairing.NcclPeer("kind", has_rdma, is_slurm_node=False))
    check = pairing.evaluate_nccl_result(peers, result)
    assert check.state == expected_state
    assert expected_message in check.message


def test_build_host_diagnosis_is_incomplete_with_unchecked_layer():
    checks = [
        *plan_checks.build_plan_checks([]),
        *plan_checks.build_drift_checks({"work": {}, "notices": [], "msg": "It timed out."}),
    ]
    assert build_host_diagnosis(gpufleet.HostResult("ok"), {"checks": map(vars, checks)}).condition == "incomplete"
    assert build_host_diagnosis(gpufleet.HostResult("stopped"), {}).condition == "incomplete"
