---
- name: Measure the minimum cost of a playbook
  hosts: all
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Ping
      ansible.builtin.ping:
