---
users_plan: "{{ lookup('gpufleet.stack.plan', 'users') }}"
