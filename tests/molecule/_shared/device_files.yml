---
- name: Create fake driver device files and a shared work directory
  hosts: all
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Create the device files and the directory
      ansible.builtin.shell:
        cmd: mknod -m 666 /dev/nvidia0 c 1 3 && mknod -m 666 /dev/nvidia1 c 1 3 && install -d -m 1777 /shared/work
        creates: /dev/nvidia1
