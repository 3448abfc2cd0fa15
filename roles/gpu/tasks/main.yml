---
- name: Prepare the next boot
  ansible.builtin.import_tasks: boot.yml

- name: Set device nodes, MIG layouts, power limits and the CDI spec
  gpufleet.stack.gpu:
    site: "{{ gpu_plan.site }}"
    gpu: "{{ gpu_plan.gpu }}"
  when: gpu_plan.declared
  become: "{{ gpu_plan.become }}"
