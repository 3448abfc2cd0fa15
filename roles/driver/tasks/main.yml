---
- name: Install NVIDIA's driver on hosts that have a GPU
  when: driver_plan.declared
  become: "{{ driver_plan.become }}"
  block:
    - name: Install the driver and build its kernel module
      gpufleet.stack.driver:
        site: "{{ driver_plan.site }}"
        driver: "{{ driver_plan.driver }}"
      when: driver_plan.driver is not none

    - name: Install DCGM and its exporter
      gpufleet.stack.packages:
        site: "{{ driver_plan.site }}"
        packages: "{{ driver_plan.packages }}"
      when: driver_plan.packages is not none
