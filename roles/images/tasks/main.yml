---
- name: Provide container images as Apptainer or Singularity modules
  when: images_plan.declared
  become: "{{ images_plan.become }}"
  block:
    - name: Install Apptainer where the host has none
      gpufleet.stack.prefixes:
        site: "{{ images_plan.site }}"
        prefixes: "{{ images_plan.prefixes }}"

    - name: Pull, copy or build the images
      gpufleet.stack.images:
        site: "{{ images_plan.site }}"
        images: "{{ images_plan.images }}"

    - name: Publish the images as modules
      gpufleet.stack.files:
        site: "{{ images_plan.site }}"
        files: "{{ images_plan.files }}"

# site.yml does this in a play of its own, which includes the hosts that have no other work.
- name: Remove absent images
  ansible.builtin.include_tasks: remove.yml
  when: not _just_surveyed | default(false) and lookup('gpufleet.stack.generations', 'removals_pending')
