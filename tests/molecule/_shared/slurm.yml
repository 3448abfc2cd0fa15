---
- name: Serve the fake driver packages
  ansible.builtin.import_playbook: vendors.yml
  vars: {fake_os_pairs: ""}

- name: Set up the site's own Slurm, whose nodes have other names than the inventory's
  hosts: all
  gather_facts: false
  vars:
    ansible_pipelining: true
    daemon: "{{ 'slurmd' if 'nodes' in group_names else 'slurmctld' }}"
  tasks:
    - name: Install Slurm # noqa: command-instead-of-module (the module needs python3-apt, which these hosts lack)
      ansible.builtin.command:
        cmd: apt-get {{ item }}
      loop: [update, "install --yes --no-install-recommends {{ daemon }} slurm-client munge"]
      environment: {http_proxy: "{{ lab_proxy }}", https_proxy: "{{ lab_proxy }}"}
      changed_when: true

    - name: Configure Slurm and munge
      ansible.builtin.copy:
        dest: "{{ item.path }}"
        content: "{{ item.text }}"
        mode: "{{ item.mode | default('0644') }}"
      loop:
        - {path: /etc/slurm/slurm.conf, text: "{{ lookup('ansible.builtin.template', 'slurm.conf.j2') }}"}
        - {path: /etc/slurm/cgroup.conf, text: "CgroupPlugin=cgroup/v1\n"}
        - {path: /etc/munge/munge.key, text: "{{ lab_ssh_public_key | hash('sha256') }}", mode: "0600"}
      loop_control: {label: "{{ item.path }}"}

    - name: Start the daemons
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        state: restarted
      loop: [munge, "{{ daemon }}"]
