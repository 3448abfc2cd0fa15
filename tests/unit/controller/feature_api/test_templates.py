"""Tests of the quoting functions for the roles' templates."""

from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.templates import quote_for_tcl


def test_quote_for_tcl_escapes_substitutions():
    assert quote_for_tcl('a "b" $c [d] {e} \\ \n') == r'"a \"b\" \$c \[d\] \{e\} \\ \n"'
