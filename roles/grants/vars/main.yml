---
grants_plan: "{{ lookup('gpufleet.stack.plan', 'grants') }}"
