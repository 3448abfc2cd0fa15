---
# -e prune_days=7 shortens the wait.
- name: Preflight
  ansible.builtin.import_playbook: plan.yml

- name: Prune
  hosts: all
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Ask each host what it uses, including the venvs in its homes
      gpufleet.stack.usage: {purpose: prune}
      become: "{{ lookup('gpufleet.stack.plan', 'preflight').become }}"
      timeout: "{{ preflight_timeout | default(600) | int * 6 }}"

    - name: Prune each prefix that the host writes
      ansible.builtin.include_role: {name: gpufleet.stack.envs, tasks_from: prune}
      loop: "{{ lookup('gpufleet.stack.generations', 'prefixes') }}"
      loop_control: {loop_var: envs_prefix, label: "{{ envs_prefix.site.prefix }}"}
      vars:
        _modules_come_first: true # so that nothing is installed on the way
