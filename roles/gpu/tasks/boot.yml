---
# The unit runs only at boot, so systemd is not reloaded: that can cut running containers off from their GPUs.
- name: Install the boot unit
  gpufleet.stack.files:
    site: "{{ gpu_plan.site }}"
    files: "{{ gpu_plan.files }}"
  when: gpu_plan.declared
  become: "{{ gpu_plan.become }}"
