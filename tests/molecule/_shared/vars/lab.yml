---
harness: ["{{ ansible_playbook_python }}", -m, tests.harness]
# The hash keeps two checkouts from sharing a lab.
harness_lab: >-
  {{ (molecule_scenario_directory | basename | lower)[:30] }}-{{ (molecule_scenario_directory | hash('sha256'))[:6] }}
harness_inventory: "{{ molecule_ephemeral_directory }}/inventory"
