---
slurm_plan: "{{ lookup('gpufleet.stack.plan', 'slurm') }}"
slurm_controller: "{{ slurm_plan.munge.source | default(inventory_hostname, true) }}"
