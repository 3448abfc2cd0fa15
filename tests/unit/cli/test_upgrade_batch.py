"""Tests the validation of the batch size of an upgrade."""

import pytest

import gpufleet


@pytest.mark.parametrize("batch", [0, -1, "all", "0%"])
def test_upgrade_rejects_batch_that_ansible_would_read_as_all_hosts(batch):
    assert f"Invalid batch {batch!r}" in gpufleet.upgrade("no-such-inventory", batch=batch).errors[0]
