---
envs_plan: "{{ lookup('gpufleet.stack.plan', 'envs') }}"
envs_kernels: "{{ lookup('gpufleet.stack.plan', 'envs.kernels') }}"
envs_selected: "{{ lookup('gpufleet.stack.generations', 'env:' ~ rollback_env) }}"
envs_complete_generations: "{{ ansible_play_hosts | map('extract', hostvars, ['envs_generations', 'whole']) | select('defined') }}"
