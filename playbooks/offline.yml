---
# Contacts nothing and writes nothing.
- name: Plan offline
  hosts: all
  gather_facts: false
  tasks:
    - name: Validate and check the whole inventory
      gpufleet.stack.plan:
        offline: true
        report: "{{ preflight_report | default(false) }}"
      run_once: true
