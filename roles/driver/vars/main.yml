---
driver_plan: "{{ lookup('gpufleet.stack.plan', 'driver') }}"
