---
- name: Make the hosts match their declarations
  ansible.builtin.import_playbook: gpufleet.stack.site
