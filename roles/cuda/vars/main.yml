---
cuda_plan: "{{ lookup('gpufleet.stack.plan', 'cuda') }}"
cuda_removals: "{{ lookup('gpufleet.stack.generations', 'removals:toolkits') }}"
