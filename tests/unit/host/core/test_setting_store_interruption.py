"""A SettingStore keeps the original value when a change is interrupted."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.original_values import SettingStore


@pytest.mark.parametrize("current_value", ["first", "second"])
def test_apply_plans_keeps_original_when_interrupted(current_value):
    def raise_interrupt():
        raise KeyboardInterrupt

    store = SettingStore("test")
    store.apply_plans([store.plan_setting("key", "original", "first")], lambda: None)
    store = SettingStore("test")
    with pytest.raises(KeyboardInterrupt):
        store.apply_plans([store.plan_setting("key", "first", "second")], raise_interrupt)
    assert SettingStore("test").plan_setting("key", current_value, None).target == "original"
