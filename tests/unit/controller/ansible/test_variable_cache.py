"""A variable is evaluated once for hosts on which it must be the same, and never shared otherwise."""

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._ansible.variable_cache import EvaluationCache

GROUP_VARIABLES = {
    "common": "x",
    "list": ["{{ common }}"],
    "indirect": {"deep": ["{{ inventory_hostname }}"]},
    "loop": "{{ loop }}",
}


def count_evaluations(value, hosts=({"inventory_hostname": "a"}, {"inventory_hostname": "b"})):
    evaluated_values, cache = [], EvaluationCache()
    for host in hosts:
        cache.get_or_evaluate(value, GROUP_VARIABLES | host, evaluated_values.append)
    return len(evaluated_values)


@pytest.mark.parametrize(
    "value",
    [
        [{"name": "plain"}],
        {"a": "{{ list | map('upper') }}"},
        "{{ lookup('ansible.builtin.file', common) }}",
        "{{ hostvars.a.x }}",
        "{{ loop }} {{ missing | default(1) }}",
    ],
)
def test_host_independent_value_is_evaluated_once(value):
    assert count_evaluations(value) == 1


@pytest.mark.parametrize(
    "value",
    [
        "{{ inventory_hostname }}",
        [{"a": "{{ indirect.deep }}"}],
        "{% if inventory_hostname == 'a' %}1{% endif %}",
        "{{ hostvars[inventory_hostname].x }}",
        "{{ vars['inventory_' ~ 'hostname'] }}",
        "{{ lookup('vars', common) }}",
        "{{ q('template', 'x.j2') }}",
        "{{ lookup('file', inventory_hostname) }}",
        "{{ 9 | random }}",
        "{{ list | map('random') }}",
        "{{ common | other.collection.filter }}",
        "{% include 'x' %}",
        "#jinja2:variable_start_string:'[%'\n[% inventory_hostname }}",
    ],
)
def test_host_dependent_value_is_evaluated_per_host(value):
    assert count_evaluations(value) == 2


def test_host_variable_overrides_change_the_cache_key():
    assert count_evaluations("{{ list }}", [{}, {"common": "y"}, {"common": "y"}, {"common": 1}, {"common": True}]) == 4
    assert count_evaluations("{{ extra | default(0) }}", [{}, {"extra": 0}]) == 2
