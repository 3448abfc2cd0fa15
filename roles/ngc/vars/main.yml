---
ngc_plan: "{{ lookup('gpufleet.stack.plan', 'ngc') }}"
