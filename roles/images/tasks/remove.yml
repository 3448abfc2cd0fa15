---
- name: Ask each host which images it uses
  gpufleet.stack.usage: {purpose: images}
  become: "{{ images_plan.become }}"
  timeout: "{{ preflight_timeout | default(600) }}"

- name: Delete the files of absent images that no host uses
  gpufleet.stack.removals:
    site: "{{ images_removals.site }}"
    removals: "{{ images_removals.removals }}"
  when: images_removals | length > 0
  become: "{{ images_plan.become }}"
