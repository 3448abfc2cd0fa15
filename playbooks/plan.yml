---
# Changes no host. It writes the locks, except under --check.
- name: Preflight
  hosts: all
  gather_facts: false
  tags: always
  vars:
    ansible_pipelining: true
  tasks:
    - name: Probe, plan and detect drift
      ansible.builtin.import_role:
        name: gpufleet.stack.preflight
        tasks_from: plan
        rolespec_validate: false

    - name: Finish unless an absent toolkit or image still has files
      ansible.builtin.meta: end_host # end_play would clear the failure of the hosts that the role has failed
      when: not lookup('gpufleet.stack.generations', 'removals_pending')

    - name: Find the files that no host uses
      become: "{{ lookup('gpufleet.stack.plan', 'preflight').become }}"
      timeout: "{{ preflight_timeout }}"
      tags: survey
      block:
        - name: Ask each host what it uses
          gpufleet.stack.usage: {purpose: preview}

        - name: List the removals
          gpufleet.stack.removal_preview:
