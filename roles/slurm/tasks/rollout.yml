---
- name: Roll out the configuration
  become: "{{ slurm_plan.become }}"
  module_defaults:
    gpufleet.stack.slurm_rollout:
      site: "{{ slurm_plan.site }}"
      slurm: "{{ slurm_plan.slurm }}"
      controller: "{{ slurm_controller }}"
      controller_record: "{{ slurm_controller_record.content | default('') }}"
  block:
    - name: Install Slurm and validate its configuration
      gpufleet.stack.slurm_rollout: {step: prepare}

    - name: Configure and run Slurm on the controller
      gpufleet.stack.slurm_rollout: {step: activate}
      when: slurm_plan.slurm.is_controller

    - name: Configure and run Slurm
      gpufleet.stack.slurm_rollout: {step: activate}
      when: not slurm_plan.slurm.is_controller

    - name: Choose between commit and rollback
      gpufleet.stack.slurm_rollout: {step: decide}
      when: slurm_plan.slurm.is_controller

    - name: Commit or roll back
      gpufleet.stack.slurm_rollout: {step: finish}
      when: not slurm_plan.slurm.is_controller

    - name: Commit or roll back on the controller, and resume the nodes
      gpufleet.stack.slurm_rollout: {step: finish}
      when: slurm_plan.slurm.is_controller
