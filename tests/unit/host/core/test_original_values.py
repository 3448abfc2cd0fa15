"""A setting gets its original value back when it is no longer declared."""

import os

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.original_values import (
    SettingStore,
    has_unrecorded_changes,
)

pytestmark = pytest.mark.usefixtures("fake_host")


def apply_setting(current, desired, is_complete=True):
    """Apply `desired` in a new run, and return the value that the setting gets."""
    store = SettingStore("GPU")
    plan = store.plan_setting("power_limit", current, desired)
    store.apply_plans([plan], lambda: is_complete)
    return plan.target


@pytest.mark.parametrize(
    ("runs", "current", "expected"),
    [
        pytest.param([], 700, 700, id="never declared"),
        pytest.param([(700, 300)], 300, 700, id="declared once"),
        pytest.param([(700, 300), (300, 400), (400, 400)], 400, 700, id="declared repeatedly"),
        pytest.param([(700, 300)], 500, 500, id="changed by the admin"),
        pytest.param([(700, 300), (500, 300)], 300, 500, id="applied again over the admin's value"),
        pytest.param([(None, 300)], 300, None, id="originally unset"),
        pytest.param([(700, 300), (300, 400, False)], 300, 700, id="interrupted before the write"),
        pytest.param([(700, 300), (300, 400, False)], 400, 700, id="interrupted after the write"),
        pytest.param([(700, 300), (300, None, False)], 300, 700, id="interrupted restore"),
    ],
)
def test_setting_store_restores_original_value(runs, current, expected):
    for run in runs:
        apply_setting(*run)
    assert apply_setting(current, None) == expected
    assert SettingStore("GPU").entries == {}


def test_plan_record_update_records_matching_setting_once():
    store = SettingStore("GPU")
    plans = [store.plan_setting("power_limit", 300, 300)]
    (change,) = store.plan_record_update(plans)
    assert change.summary == "record the original GPU settings"
    change.apply()
    assert SettingStore("GPU").entries == {"power_limit": {"original": 300, "applied": [300]}}
    assert list(store.plan_record_update(plans)) == []


def test_assume_applied_does_not_override_recorded_entry():
    apply_setting(700, 300)
    store = SettingStore("GPU")
    store.assume_applied("power_limit", 300, original=650)
    store.assume_applied("persistence", True, original=False)
    assert (store.get_original("power_limit", 300), store.get_original("persistence", True)) == (700, False)


def test_has_unrecorded_changes_requires_legacy_state_without_record(fake_host):
    store = SettingStore("GPU")
    assert not has_unrecorded_changes(fake_host.context, store)
    os.makedirs(fake_host.context.state_directory)
    assert has_unrecorded_changes(fake_host.context, store)
    apply_setting(700, 300)
    assert not has_unrecorded_changes(fake_host.context, store)
