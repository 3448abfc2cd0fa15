---
- name: Compare the host with its plan
  gpufleet.stack.survey:
  become: "{{ lookup('gpufleet.stack.plan', 'preflight').become }}"
  timeout: "{{ preflight_timeout }}"
  tags: survey
