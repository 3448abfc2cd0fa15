---
- name: Ask each host which toolkits it uses
  gpufleet.stack.usage: {purpose: toolkits}
  become: "{{ cuda_plan.become }}"
  timeout: "{{ preflight_timeout | default(600) }}"

- name: Delete the files of absent toolkits that no host uses
  gpufleet.stack.removals:
    site: "{{ cuda_removals.site }}"
    removals: "{{ cuda_removals.removals }}"
  when: cuda_removals | length > 0
  become: "{{ cuda_plan.become }}"
