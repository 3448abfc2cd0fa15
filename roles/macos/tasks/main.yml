---
- name: Set up the Mac
  when: macos_plan.declared
  become: "{{ macos_plan.become }}"
  block:
    - name: Install the web driver, Xcode, CUDA and cuDNN, build with them, and try the GPU
      gpufleet.stack.mac:
        site: "{{ macos_plan.site }}"
        mac: "{{ macos_plan.mac }}"

    - name: Write the shell init script
      gpufleet.stack.files:
        site: "{{ macos_plan.site }}"
        files: "{{ macos_plan.files }}"
