---
# For an upgrade, which changes one drained node's GPUs, and nothing else of the cluster.
- name: Tell Slurm of the node's GPUs
  when: slurm_plan.declared and slurm_plan.slurm.node != ''
  block:
    - name: Change the node's line on the controller
      gpufleet.stack.slurm:
        site: "{{ slurm_plan.site }}"
        slurm: "{{ slurm_plan.slurm | combine({'only': slurm_plan.slurm.node, 'node': ''}) }}"
      delegate_to: "{{ slurm_controller }}"
      become: true
      throttle: 1
      when: not slurm_plan.slurm.is_controller

    - name: Change its own files, and run slurmd
      gpufleet.stack.slurm:
        site: "{{ slurm_plan.site }}"
        slurm: "{{ slurm_plan.slurm | combine({'only': slurm_plan.slurm.node}) }}"
      become: "{{ slurm_plan.become }}"
