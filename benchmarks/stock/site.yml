---
# The reference site as a careful admin would write it with stock modules and loops. It reads the same inventory.
# stock_files holds the files that gpufleet wrote on another host, so that both hosts end with the same files.
- name: The reference site
  hosts: gpu_nodes
  gather_facts: false
  vars:
    ansible_pipelining: true
    root: /opt/stock
    mamba: "{{ root }}/bin/micromamba create --yes --quiet --override-channels --channel conda-forge --root-prefix {{ root }}"
    trust: /etc/ssl/site-ca.pem
  environment:
    http_proxy: "{{ gpufleet_network.proxy }}"
    https_proxy: "{{ gpufleet_network.proxy }}"
    no_proxy: "{{ gpufleet_network.no_proxy | join(',') }}"
  tasks:
    - name: Install the site's CA bundle
      ansible.builtin.copy: {src: "{{ gpufleet_network.ca_bundle }}", dest: "{{ trust }}", mode: "0644"}

    - name: Create the directories
      ansible.builtin.file: {path: "{{ item }}", state: directory, mode: "0755"}
      loop: [/etc/docker, /etc/slurm, "{{ root }}/images", "{{ root }}/modules/tensorflow", "{{ root }}/modules/pytorch"]

    - name: Configure Docker
      ansible.builtin.copy: {content: "{{ gpufleet_docker.daemon | to_json }}", dest: /etc/docker/daemon.json, mode: "0644"}
      notify: Restart Docker

    - name: Install the packages
      ansible.builtin.apt:
        name: [docker.io, docker-cli, docker-buildx, docker-compose, apparmor, slurmctld, slurmd, slurm-client, munge,
               clustershell, lmod, xauth, bzip2]
        install_recommends: false
        update_cache: true
        cache_valid_time: 86400

    - name: Install micromamba
      ansible.builtin.unarchive:
        src: "{{ stock_files }}/micromamba.tar.bz2"
        dest: "{{ root }}"
        creates: "{{ root }}/bin/micromamba"

    - name: Create the environments, and one for Apptainer
      ansible.builtin.command:
        cmd: "{{ mamba }} --ssl-verify {{ trust }} --name {{ item.name }} {{ item.conda | join(' ') }} {{ python }}"
        creates: "{{ root }}/envs/{{ item.name }}/bin"
      vars:
        python: "{{ 'pip python=' ~ item.python if 'python' in item else '' }}"
      loop: "{{ gpufleet_envs + [{'name': 'apptainer', 'conda': ['apptainer']}] }}"

    - name: Add their pip packages
      ansible.builtin.pip:
        name: "{{ item.pip }}"
        executable: "{{ root }}/envs/{{ item.name }}/bin/pip"
        extra_args: --cert {{ trust }}
      loop: "{{ gpufleet_envs | selectattr('pip', 'defined') }}"

    - name: Pull the images
      ansible.builtin.command:
        cmd: "{{ root }}/envs/apptainer/bin/apptainer pull {{ root }}/images/{{ item.name | basename }}.sif docker://{{ item.source }}"
        creates: "{{ root }}/images/{{ item.name | basename }}.sif"
      environment:
        PATH: "{{ root }}/envs/apptainer/bin:/usr/bin:/bin"
        SSL_CERT_FILE: "{{ trust }}"
        APPTAINER_DOCKER_USERNAME: $oauthtoken
        APPTAINER_DOCKER_PASSWORD: "{{ gpufleet_ngc.api_key }}"
      loop: "{{ gpufleet_images }}"

    - name: Write the modulefiles
      ansible.builtin.copy:
        dest: "{{ root }}/modules/{{ item.name }}"
        mode: "0644"
        content: |
          #%Module
          prepend-path PATH {{ root }}/envs/{{ 'apptainer' if 'source' in item else item.name }}/bin
          {% if 'source' in item %}
          setenv {{ item.variable | default('IMAGE') }} {{ root }}/images/{{ item.name | basename }}.sif
          {% endif %}
      loop: "{{ gpufleet_envs + gpufleet_images }}"

    - name: Add the modulefiles to MODULEPATH
      ansible.builtin.copy: {content: "module use {{ root }}/modules\n", dest: /etc/profile.d/zz-site.sh, mode: "0644"}

    - name: Install the users' commands, the X11 relay and Slurm's configuration
      ansible.builtin.unarchive: {src: "{{ stock_files }}/system.tar", dest: /}
      notify: Restart Slurm

    - name: Create the accounts
      ansible.builtin.user: {name: "{{ item.name }}", shell: /bin/bash, groups: docker, append: true, password: "*"}
      loop: "{{ gpufleet_users }}"
      loop_control: {label: "{{ item.name }}"}

    - name: Authorize their keys
      ansible.posix.authorized_key: {user: "{{ item.name }}", key: "{{ item.ssh_keys | join('\n') }}"}
      loop: "{{ gpufleet_users }}"
      loop_control: {label: "{{ item.name }}"}

    - name: Copy the project without overwriting users' edits
      ansible.builtin.copy:
        src: "{{ stock_files }}/home/"
        dest: /home/{{ item.name }}/
        owner: "{{ item.name }}"
        group: "{{ item.name }}"
        mode: "0644"
        directory_mode: "0755"
        force: false
      loop: "{{ gpufleet_users }}"
      loop_control: {label: "{{ item.name }}"}

    - name: Look up their ids
      ansible.builtin.getent: {database: passwd}

    - name: Write each user's .env file
      ansible.builtin.copy:
        content: "{{ lookup('file', stock_files ~ '/env') | regex_replace('(?m)_ID=.*', '_ID=' ~ uid) }}\n"
        dest: /home/{{ item.name }}/Projects/DeepLearningTemplate/repo/.env
        owner: "{{ item.name }}"
        group: "{{ item.name }}"
        mode: "0600"
        force: false
      vars:
        uid: "{{ ansible_facts.getent_passwd[item.name][1] }}"
      loop: "{{ gpufleet_users }}"
      loop_control: {label: "{{ item.name }}"}

    - name: Create Slurm's state directories
      ansible.builtin.file: {path: "{{ item }}", state: directory, owner: slurm, mode: "0755"}
      loop: "{{ stock_slurm_directories }}"

    - name: Run the services
      ansible.builtin.systemd_service: {name: "{{ item }}", state: started, enabled: true}
      loop: [docker, munge, slurmctld, slurmd, gpufleet-x11.socket]

  handlers:
    - name: Restart Docker
      ansible.builtin.systemd_service: {name: docker, state: restarted}

    - name: Restart Slurm
      ansible.builtin.systemd_service: {name: "{{ item }}", state: restarted}
      loop: [slurmctld, slurmd]
