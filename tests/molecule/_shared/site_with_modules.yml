---
- name: Create fakes of the manually downloaded archives
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Write the archives
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, tests.harness.vendors.toolkits, "{{ downloads }}"]
      changed_when: true

- name: Set up a site that has modules, a toolkit and Slurm already
  hosts: all
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Install the packages # noqa: command-instead-of-module (the module needs python3-apt, which these hosts lack)
      ansible.builtin.command:
        cmd: apt-get {{ item }}
      loop: [update, "install --yes --no-install-recommends {{ module_package }} zsh tcsh slurmctld slurmd slurm-client"]
      environment: {http_proxy: "{{ lab_proxy }}", https_proxy: "{{ lab_proxy }}"}
      changed_when: true

    - name: Create the directories
      ansible.builtin.file: {path: "{{ item }}", state: directory, mode: "0755"}
      loop: [/sw/compiler, "{{ site_modules }}/cuda"]

    - name: Unpack the existing toolkit
      ansible.builtin.unarchive: {src: "{{ downloads }}/installed.tar", dest: /sw/compiler}

    - name: Write the modulefiles and Slurm's configuration
      ansible.builtin.copy: {dest: "{{ item.key }}", content: "{{ item.value }}", mode: "0644"}
      loop: "{{ dict(paths | zip(texts)) | dict2items }}"
      loop_control: {label: "{{ item.key }}"}
      vars:
        paths:
          - "{{ site_modules }}/cuda/8.0"
          - "{{ site_modules }}/nano"
          - /etc/slurm/cgroup.conf
          - /etc/slurm/slurm.conf
        texts:
          - "#%Module\nsetenv CUDA_HOME /sw/compiler/cuda-8.0\n"
          - "#%Module\nsetenv EDITOR nano\n"
          - "CgroupPlugin={{ cgroup_plugin }}\n"
          - |
            ClusterName=site
            SlurmctldHost={{ inventory_hostname }}(127.0.0.1)
            SlurmUser=slurm
            StateSaveLocation=/var/lib/slurm/slurmctld
            SlurmdSpoolDir=/var/lib/slurm/slurmd
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            SchedulerParameters=batch_sched_delay=0
            NodeName={{ inventory_hostname }} NodeAddr=127.0.0.1 State=IDLE
            PartitionName=all Nodes=ALL Default=YES

    - name: Start Slurm
      ansible.builtin.systemd_service: {name: "{{ item }}", state: restarted}
      loop: [slurmctld, slurmd]
