---
- name: Remove the access that is no longer declared, and record the access that is
  gpufleet.stack.grants:
    site: "{{ grants_plan.site }}"
    grants: "{{ grants_plan.grants }}"
  when: grants_plan.declared
  become: "{{ grants_plan.become }}"
