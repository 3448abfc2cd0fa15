---
- name: Take the host out of service
  gpufleet.stack.maintenance:
    site: "{{ upgrade_plan.site }}"
    maintenance: {active: true, slurm_node: "{{ upgrade_slurm_node }}"}
  become: "{{ upgrade_plan.become }}"

- name: Wait for its jobs
  ansible.builtin.import_tasks: wait.yml

- name: Change the driver
  ansible.builtin.include_role: {name: gpufleet.stack.driver}
  when: upgrade_changes_driver

- name: Prepare the next boot
  ansible.builtin.include_role: {name: gpufleet.stack.gpu, tasks_from: boot}

- name: Check whether the host needs a reboot
  ansible.builtin.import_tasks: examine.yml

- name: Leave the controller's reboot to its admin
  ansible.builtin.meta: end_host
  when: upgrade_health.is_controller and upgrade_health.faults is truthy

- name: Boot into the change
  ansible.builtin.include_tasks: reboot.yml
  when: upgrade_health.faults is truthy

- name: Boot again where a GPU could not be reset into its MIG mode
  ansible.builtin.include_tasks: reboot.yml
  when: upgrade_health.mig_mode_is_pending and not upgrade_health.is_controller and not ansible_check_mode

- name: Verify the host
  when: not ansible_check_mode
  block:
    - name: Require the driver, every GPU and Fabric Manager
      gpufleet.stack.health:
        site: "{{ upgrade_plan.site }}"
        health: "{{ upgrade_expected_state | combine({'required': true}) }}"
      become: "{{ upgrade_plan.become }}"

    - name: Bring the GPUs' settings and CDI specs up to date
      ansible.builtin.include_role: {name: gpufleet.stack.gpu}

    - name: Bring Slurm's count of them up to date
      ansible.builtin.include_role: {name: gpufleet.stack.slurm, tasks_from: hardware}

- name: Put the host back into service
  gpufleet.stack.maintenance:
    site: "{{ upgrade_plan.site }}"
    maintenance: {active: false, slurm_node: "{{ upgrade_slurm_node }}"}
  become: "{{ upgrade_plan.become }}"
