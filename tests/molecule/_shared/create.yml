---
- name: Create the scenario's lab
  hosts: localhost
  gather_facts: false
  vars_files: [vars/lab.yml]
  tasks:
    - name: Boot the hosts, the proxy and the registry
      ansible.builtin.command:
        argv: "{{ harness + ['up', harness_lab, '--platforms', molecule_yml.platforms | to_json] }}"
      register: lab
      changed_when: true

    - name: Add the lab to the inventory
      ansible.builtin.copy:
        src: "{{ lab.stdout }}"
        dest: "{{ harness_inventory }}/lab.yml"
        mode: "0600"

    - name: Store the lock files outside the checkout
      ansible.builtin.copy:
        content: "{{ {'all': {'vars': {'gpufleet_lock_dir': molecule_ephemeral_directory ~ '/locks'}}} | to_json }}"
        dest: "{{ harness_inventory }}/lock_dir.json"
        mode: "0644"

    - name: Link the scenario's files into the inventory directory
      ansible.builtin.file:
        src: "{{ molecule_scenario_directory }}/inventory/files"
        dest: "{{ harness_inventory }}/files"
        state: link
      when: (molecule_scenario_directory ~ '/inventory/files') is directory
