---
upgrade_plan: "{{ lookup('gpufleet.stack.plan', 'gpu') }}"
upgrade_driver: "{{ lookup('gpufleet.stack.plan', 'driver').driver }}"
upgrade_changes_driver: "{{ 'driver' in lookup('gpufleet.stack.plan', 'work') }}"
upgrade_expected_state:
  version: "{{ upgrade_driver.version | default('') }}"
  kernel_modules: "{{ upgrade_driver.kernel_modules | default('') }}"
  services: "{{ upgrade_driver.services | default([]) }}"
  gpu: "{{ upgrade_plan.gpu }}"
  controller: "{{ lookup('ansible.builtin.file', '/proc/sys/kernel/random/boot_id', errors='ignore') or '' }}"
