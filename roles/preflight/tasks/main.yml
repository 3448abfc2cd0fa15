---
- name: Plan, unless this run has done so for these variables
  ansible.builtin.include_tasks:
    file: plan.yml
    apply: {tags: always}
  vars:
    _is_standalone: true
  when: not (_just_surveyed | default(false) or lookup('gpufleet.stack.plan', 'current'))
  tags: always
