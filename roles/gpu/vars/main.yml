---
gpu_plan: "{{ lookup('gpufleet.stack.plan', 'gpu') }}"
