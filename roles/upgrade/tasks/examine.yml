---
- name: Compare the running driver with the plan
  gpufleet.stack.health:
    site: "{{ upgrade_plan.site }}"
    health: "{{ upgrade_expected_state }}"
  become: "{{ upgrade_plan.become }}"
  register: upgrade_health
