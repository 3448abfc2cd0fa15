---
- name: Probe the host
  gpufleet.stack.probe:
  become: false
  timeout: "{{ preflight_timeout }}"

- name: Query the package repositories, where a driver has to be chosen
  gpufleet.stack.offers:
    update: "{{ preflight_update }}"
  become: "{{ lookup('gpufleet.stack.plan', 'unprivileged') }}"
  timeout: "{{ preflight_timeout }}"

- name: Validate, lock and check the whole inventory
  gpufleet.stack.plan:
    locking: "{{ preflight_locking }}"
    update: "{{ preflight_update }}"
    upgrade: "{{ preflight_upgrade }}"
    report: "{{ preflight_report }}"
    standalone: "{{ _is_standalone | default(false) }}"
  run_once: true # so its failure fails every host. With any_errors_fatal, they would also skip the removal of access

- name: Detect drift
  ansible.builtin.import_tasks: survey.yml
