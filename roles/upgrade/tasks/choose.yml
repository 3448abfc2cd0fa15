---
- name: Select the hosts that have a pending upgrade
  when: upgrade_plan.declared
  block:
    - name: Examine the host
      ansible.builtin.import_tasks: examine.yml

    - name: Queue the host
      ansible.builtin.group_by:
        key: "{{ 'upgrade_unfinished' if upgrade_health.is_unfinished else 'upgrade_waiting' }}"
      when: upgrade_changes_driver or upgrade_health.is_unfinished or upgrade_health.waiting is truthy
      changed_when: false
