---
workspaces_plan: "{{ lookup('gpufleet.stack.plan', 'workspaces') }}"
