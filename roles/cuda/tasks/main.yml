---
- name: Install CUDA toolkits with cuDNN and NCCL, side by side
  when: cuda_plan.declared
  become: "{{ cuda_plan.become }}"
  block:
    - name: Install what comes from conda-forge
      gpufleet.stack.prefixes:
        site: "{{ cuda_plan.site }}"
        prefixes: "{{ cuda_plan.prefixes }}"

    - name: Assemble and test the toolkits
      gpufleet.stack.toolkits:
        site: "{{ cuda_plan.site }}"
        toolkits: "{{ cuda_plan.toolkits }}"

    - name: Publish the toolkits as modules
      gpufleet.stack.files:
        site: "{{ cuda_plan.site }}"
        files: "{{ cuda_plan.files }}"

# site.yml does this in a play of its own, which includes the hosts that have no other work.
- name: Remove absent toolkits
  ansible.builtin.include_tasks: remove.yml
  when: not _just_surveyed | default(false) and lookup('gpufleet.stack.generations', 'removals_pending')
