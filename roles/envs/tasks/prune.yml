---
- name: Remove what was retired long ago
  gpufleet.stack.prune:
    site: "{{ envs_prefix.site }}"
    prune:
      planned: "{{ envs_prefix.planned }}"
      usage: "{{ envs_prefix.usage }}"
      days: "{{ prune_days | default(30) }}"
  become: "{{ envs_plan.become }}"
