---
- name: Destroy the scenario's lab
  hosts: localhost
  gather_facts: false
  vars_files: [vars/lab.yml]
  tasks:
    - name: Remove the hosts, the proxy and the registry
      ansible.builtin.command:
        argv: "{{ harness + ['down', harness_lab] }}"
      register: lab
      changed_when: lab.stdout != ''

    - name: Remove the lab's inventory, lock files and run records
      ansible.builtin.file:
        path: "{{ molecule_ephemeral_directory }}/{{ item }}"
        state: absent
      loop: [inventory/lab.yml, inventory/files, locks, runs]
