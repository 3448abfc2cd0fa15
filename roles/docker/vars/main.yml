---
docker_plan: "{{ lookup('gpufleet.stack.plan', 'docker') }}"
