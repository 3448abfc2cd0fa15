---
- name: Install Docker Engine with Compose
  when: docker_plan.declared
  become: "{{ docker_plan.become }}"
  block:
    - name: Install NVIDIA's Container Toolkit, which the daemon looks for when it starts
      gpufleet.stack.packages:
        site: "{{ docker_plan.site }}"
        packages: "{{ docker_plan.packages }}"
      when: docker_plan.packages is not none

    - name: Configure and install Docker Engine
      gpufleet.stack.docker_daemon:
        site: "{{ docker_plan.site }}"
        docker_daemon: "{{ docker_plan.docker_daemon }}"

    - name: Install Compose where the distribution has none
      gpufleet.stack.prefixes:
        site: "{{ docker_plan.site }}"
        prefixes: "{{ docker_plan.prefixes }}"
      when: docker_plan.prefixes | length > 0

    - name: Write Compose's link and the units of users' daemons
      gpufleet.stack.files:
        site: "{{ docker_plan.site }}"
        files: "{{ docker_plan.files }}"
      when: docker_plan.files | length > 0

    - name: Pull the declared images
      gpufleet.stack.docker_images:
        site: "{{ docker_plan.site }}"
        docker_images: "{{ docker_plan.docker_images }}"
      when: docker_plan.docker_images | length > 0
