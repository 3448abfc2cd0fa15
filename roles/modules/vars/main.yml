---
modules_plan: "{{ lookup('gpufleet.stack.plan', 'modules') }}"
modules_login: "{{ lookup('gpufleet.stack.plan', 'modules.login') }}"
modules_permissions: "{{ lookup('gpufleet.stack.plan', 'modules.permissions') }}"
modules_shared_permissions: "{{ lookup('gpufleet.stack.plan', 'modules.shared_permissions') }}"
