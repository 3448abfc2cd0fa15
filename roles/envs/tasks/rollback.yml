---
- name: Find the generations that were built and tested
  gpufleet.stack.generations:
    site: "{{ envs_plan.site }}"
    generations: "{{ envs_selected.planned }}"
  become: "{{ envs_plan.become }}"
  when: envs_selected.planned | length > 0
  register: envs_generations

- name: Refuse a name that no host installs
  ansible.builtin.fail:
    msg: "No host of this run installs an environment {{ rollback_env }}. Check the name; a shared prefix needs its writer."
  when: envs_complete_generations | length == 0
  run_once: true # noqa: run-once[task] - the barrier needs the linear strategy anyway

- name: Return the lock to the newest of them, and check its compatibility
  gpufleet.stack.plan:
    locking: true
    rollback: "{{ envs_complete_generations }}"
    report: "{{ preflight_report | default(false) }}"
  run_once: true # noqa: run-once[task]
  any_errors_fatal: true

- name: Switch to it
  when: envs_selected.planned | length > 0
  become: "{{ envs_plan.become }}"
  block:
    - name: Verify that it is complete
      gpufleet.stack.prefixes:
        site: "{{ envs_plan.site }}"
        prefixes: "{{ envs_selected.prefixes }}"

    - name: Move its link and its module
      gpufleet.stack.files:
        site: "{{ envs_plan.site }}"
        files: "{{ envs_selected.files }}"
