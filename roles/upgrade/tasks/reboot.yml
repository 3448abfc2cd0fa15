---
- name: Wait for jobs that have started meanwhile
  ansible.builtin.import_tasks: wait.yml

- name: Reboot
  ansible.builtin.reboot:
    msg: gpufleet upgrade
    reboot_timeout: "{{ (upgrade_reboot_wait | float * 60) | int }}"
  become: "{{ upgrade_plan.become }}"

- name: Examine the host once it is up
  ansible.builtin.import_tasks: examine.yml
