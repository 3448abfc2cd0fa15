---
- name: Wait for jobs and GPU processes to end
  gpufleet.stack.idle:
    site: "{{ upgrade_plan.site }}"
    idle:
      seconds: "{{ (upgrade_wait | float * 60) | int }}"
      slurm_node: "{{ upgrade_slurm_node }}"
  become: "{{ upgrade_plan.become }}"
  when: not ansible_check_mode
