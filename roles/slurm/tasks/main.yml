---
- name: Run munge on the controller, whose key the others need
  gpufleet.stack.munge:
    site: "{{ slurm_plan.site }}"
    munge: "{{ slurm_plan.munge }}"
  become: "{{ slurm_plan.become }}"
  when: slurm_plan.declared and slurm_plan.slurm.is_controller

- name: Connect nodes and submit hosts to the controller
  when: slurm_plan.declared and not slurm_plan.slurm.is_controller
  block:
    # Only a host that has no key needs this to succeed, and the next task says so without hiding its message.
    - name: Read the controller's munge key
      ansible.builtin.slurp:
        src: /etc/munge/munge.key
      delegate_to: "{{ slurm_controller }}"
      become: true
      throttle: 8 # sshd allows ten sessions on a connection
      no_log: true
      ignore_unreachable: true
      failed_when: false
      register: slurm_munge_key

    - name: Run munge with that key
      gpufleet.stack.munge:
        site: "{{ slurm_plan.site }}"
        munge: "{{ slurm_plan.munge | combine({'content': slurm_munge_key.content | default('')}) }}"
      become: "{{ slurm_plan.become }}"

    - name: Read the controller's committed configuration
      ansible.builtin.slurp:
        src: /var/lib/gpufleet/slurm.json
      delegate_to: "{{ slurm_controller }}"
      become: true
      throttle: 8
      ignore_unreachable: true
      failed_when: false
      register: slurm_controller_record

- name: Change Slurm's configuration on all hosts or none
  ansible.builtin.import_tasks: rollout.yml
  when: slurm_plan.declared
