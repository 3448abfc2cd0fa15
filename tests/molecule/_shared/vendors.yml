---
- name: Serve the fake repositories and configure each host's fake OS
  hosts: localhost
  gather_facts: false
  vars_files: [vars/lab.yml]
  vars:
    fake_os_hosts: "{{ hostvars.values() | selectattr('fake_os', 'defined') }}"
    fake_os_pairs: "{{ fake_os_hosts | map(attribute='inventory_hostname') | zip(fake_os_hosts | map(attribute='fake_os')) }}"
  tasks:
    - name: Build and serve the repositories
      ansible.builtin.command:
        argv: "{{ [ansible_playbook_python, '-m', 'tests.harness.vendors', harness_lab] + fake_os_pairs | map('join', '=') }}"
      register: vendors
      changed_when: true

    - name: Add their URLs and signing key fingerprints to the inventory
      ansible.builtin.copy:
        content: "{{ {'all': {'vars': {'lab_vendors': vendors.stdout | from_json}}} | to_json }}"
        dest: "{{ harness_inventory }}/vendors.json"
        mode: "0644"
