---
- name: Set up environment modules
  when: "'modules' in lookup('gpufleet.stack.plan', 'work')"
  become: "{{ modules_plan.become }}"
  block:
    - name: Repair the permissions in the host's prefix
      gpufleet.stack.permissions:
        site: "{{ modules_permissions.site }}"
        permissions: "{{ modules_permissions.permissions }}"
      when: modules_permissions.declared

    - name: Repair the permissions in the shared prefix
      gpufleet.stack.permissions:
        site: "{{ modules_shared_permissions.site }}"
        permissions: "{{ modules_shared_permissions.permissions }}"
      when: modules_shared_permissions.declared

    - name: Install the module command, the installers, and the tools that are modules
      gpufleet.stack.prefixes:
        site: "{{ modules_plan.site }}"
        prefixes: "{{ modules_plan.prefixes }}"

    - name: Write the shell integration and the site's own modules
      gpufleet.stack.files:
        site: "{{ modules_plan.site }}"
        files: "{{ modules_plan.files }}"

    - name: Hook the modules into users' shells
      gpufleet.stack.files:
        site: "{{ modules_login.site }}"
        files: "{{ modules_login.files }}"
      when: modules_login.declared
