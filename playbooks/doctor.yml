---
# Changes no host, and writes no lock.
- name: Examine
  hosts: all
  gather_facts: false
  check_mode: true
  environment:
    TMPDIR: /dev/shm # so that Ansible can unpack a module on a host whose disk is full
  vars: &variables
    ansible_pipelining: true
    _become: "{{ lookup('gpufleet.stack.plan', 'unprivileged') and 'user' not in _scopes }}"
    _scopes: "{{ query('ansible.builtin.vars', *query('ansible.builtin.varnames', '^gpufleet_scope')) }}"
  tasks:
    - name: Probe the host
      gpufleet.stack.probe: {patience: "{{ doctor_patience | default(60) }}"}
      become: false
      register: doctor_probe

    - name: Query the package repositories, where a driver has to be chosen
      gpufleet.stack.offers:
      become: "{{ _become }}"

    # A stack that cannot work is one more thing to report. Only a bad declaration stops the run.
    - name: Validate and check the whole inventory
      gpufleet.stack.plan: {report: true}
      register: doctor_plan
      failed_when: doctor_plan.mistakes is defined
      run_once: true
      any_errors_fatal: true

    - name: Examine the hosts that declare something
      when: doctor_probe.machine is defined
      become: "{{ _become }}"
      block:
        - name: Exercise each layer
          gpufleet.stack.doctor:
            exercise: "{{ doctor_exercise | default(true) }}"
            patience: "{{ doctor_patience | default(60) }}"
          register: doctor_checks

        - name: Compare the host with its plan
          gpufleet.stack.survey:
          register: doctor_drift
          timeout: "{{ doctor_patience | default(60) | int * 10 }}"
          failed_when: false
          when: doctor_plan.msg is undefined and not doctor_checks.is_hung

    - name: Pair hosts for NCCL
      gpufleet.stack.pairs:
      register: doctor_pairs
      run_once: true

- name: All-reduce between hosts
  hosts: all
  gather_facts: false
  check_mode: true
  strategy: host_pinned # an offer is taken up at once, however many hosts there are
  environment:
    TMPDIR: /dev/shm
  become: "{{ _become }}"
  vars: *variables
  tasks:
    - name: Start an all-reduce on the partner
      gpufleet.stack.rendezvous: {partner: "{{ item }}", side: offer, patience: "{{ doctor_patience | default(60) }}"}
      loop: &partners "{{ doctor_pairs.partners[inventory_hostname] | default([]) }}"
      delegate_to: "{{ item }}"
      ignore_unreachable: true

    - name: Join it
      gpufleet.stack.rendezvous: {partner: "{{ item }}", side: join, patience: "{{ doctor_patience | default(60) }}"}
      loop: *partners

    - name: End the partner's Slurm reservation
      gpufleet.stack.rendezvous: {partner: "{{ item }}", side: release}
      loop: *partners
      delegate_to: "{{ item }}"
      ignore_unreachable: true

# A play of its own, since a host's checks are complete only when its partner has finished.
- name: Conclude
  hosts: all
  gather_facts: false
  vars:
    _no_drift_result:
      msg: "{{ 'a GPU does not answer.' if doctor_checks.is_hung else 'there is no plan. `gpufleet plan` says why.' }}"
  tasks:
    - name: Name the first broken layer
      gpufleet.stack.diagnosis:
        reports: "{{ doctor_plan.reports | default([]) | selectattr('hosts', 'contains', inventory_hostname) }}"
        survey: "{{ _no_drift_result if doctor_drift is skipped else doctor_drift }}"
      when: doctor_probe.machine is defined
