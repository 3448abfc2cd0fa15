---
- name: Preflight
  ansible.builtin.import_playbook: plan.yml
  vars:
    preflight_upgrade: true

- name: Choose
  hosts: all
  gather_facts: false
  vars:
    ansible_pipelining: true
    preflight_upgrade: true
  tasks:
    - name: Find the hosts that have a pending upgrade
      ansible.builtin.include_role: {name: gpufleet.stack.upgrade, tasks_from: choose}

# Unfinished hosts come first, so that one which is still bad stops the next run too.
- name: Upgrade
  hosts: "{{ _unfinished + _waiting or '!all' }}"
  serial: "{{ upgrade_batch | default(1) }}"
  gather_facts: false
  vars:
    ansible_pipelining: true
    preflight_upgrade: true
    _unfinished: "{{ groups.all | select('in', groups.upgrade_unfinished | default([])) }}"
    _waiting: "{{ groups.all | select('in', groups.upgrade_waiting | default([])) }}"
  tasks:
    # Not any_errors_fatal, which would leave the good hosts of a bad batch drained and half done.
    - name: Stop after a bad batch
      ansible.builtin.meta: end_play
      when: ansible_play_hosts != ansible_play_hosts_all

    - name: Drain, change, reboot, verify and resume
      ansible.builtin.include_role: {name: gpufleet.stack.upgrade}
