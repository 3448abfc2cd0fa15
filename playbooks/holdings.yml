---
# What `gpufleet init --from` runs. It changes nothing.
- name: Gather the existing software of hosts
  hosts: all
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Gather the host's software
      gpufleet.stack.holdings:
      become: false
