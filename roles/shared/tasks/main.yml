---
- name: Verify that the writer has built what this host needs
  gpufleet.stack.shared:
    site: "{{ shared_plan.site }}"
    shared: "{{ shared_plan.shared }}"
  when: shared_plan.declared and not ansible_check_mode
  become: "{{ shared_plan.become }}"
