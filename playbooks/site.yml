---
- name: Preflight
  hosts: all
  gather_facts: false
  vars:
    ansible_pipelining: true
    # Not as tags, or skipping any one of them would skip the removal of access.
    _access_tags: [all, grants, users, docker_users, docker, ngc]
    _selects_access: "{{ ansible_run_tags | intersect(_access_tags) | length > 0 and 'grants' not in ansible_skip_tags }}"
  tasks:
    - name: Plan, and remove access even if that fails
      block:
        - name: Probe, plan and survey
          ansible.builtin.import_role:
            name: gpufleet.stack.preflight
            tasks_from: plan
            rolespec_validate: false
          tags: always
      always:
        - name: Leave hosts that have no access to remove or record
          ansible.builtin.meta: end_host
          when:
            - lookup('gpufleet.stack.plan', 'surveyed') # ending a failed host here would clear its failure
            - not lookup('gpufleet.stack.plan', 'revocations')
            - "'grants' not in lookup('gpufleet.stack.plan', 'work')"
          tags: always

        - name: Grants
          ansible.builtin.include_role:
            name: gpufleet.stack.grants
            rolespec_validate: false
            apply: {tags: always}
          vars:
            _just_surveyed: true
          when: _selects_access
          tags: always

        # Where hosts share homes, one may just have removed a key that another declares.
        - name: Compare the host with its plan again
          ansible.builtin.import_role:
            name: gpufleet.stack.preflight
            tasks_from: survey
            rolespec_validate: false
          when:
            - lookup('gpufleet.stack.plan', 'revocations')
            - lookup('gpufleet.stack.plan', 'surveyed')
            - not ansible_check_mode
            - _selects_access
          tags: always

# The plan has validated the variables, so the roles' argument specs need not.
- name: Converge
  hosts: all
  gather_facts: false
  vars:
    ansible_pipelining: true
    _just_surveyed: true # so roles need not look again at what the survey found in order
    _modules_come_first: true # so the roles that depend on it need not run it again
    _work: "{{ lookup('gpufleet.stack.plan', 'work') }}"
  tasks:
    - name: Leave hosts that match their plan
      ansible.builtin.meta: end_host
      when: _work | length == 0
      tags: always

    - name: Driver
      ansible.builtin.include_role:
        name: gpufleet.stack.driver
        rolespec_validate: false
        apply: {tags: driver}
      when: "'driver' in _work"
      tags: driver

    - name: Docker
      ansible.builtin.include_role:
        name: gpufleet.stack.docker
        rolespec_validate: false
        apply: {tags: docker}
      when: "'docker' in _work"
      tags: docker

    - name: GPU settings
      ansible.builtin.include_role:
        name: gpufleet.stack.gpu
        rolespec_validate: false
        apply: {tags: gpu}
      when: "'gpu' in _work"
      tags: gpu

    # Before the prefix is filled, since its owner may be one of them.
    - name: Accounts
      ansible.builtin.include_role:
        name: gpufleet.stack.users
        rolespec_validate: false
        apply: {tags: users}
      when: "'users' in _work"
      tags: users

    - name: Docker for each user
      ansible.builtin.include_role:
        name: gpufleet.stack.docker_users
        rolespec_validate: false
        apply: {tags: [docker_users, docker, users]}
      when: "'docker_users' in _work"
      tags: [docker_users, docker, users]

    - name: Environment modules
      ansible.builtin.include_role:
        name: gpufleet.stack.modules
        rolespec_validate: false
        apply: {tags: always}
      when: "'modules' in _work"
      tags: [modules, cuda, builds, envs, images, jobs]

    - name: CUDA toolkits
      ansible.builtin.include_role:
        name: gpufleet.stack.cuda
        rolespec_validate: false
        apply: {tags: cuda}
      when: "'cuda' in _work"
      tags: cuda

    - name: Source builds
      ansible.builtin.include_role:
        name: gpufleet.stack.builds
        rolespec_validate: false
        apply: {tags: builds}
      when: "'builds' in _work"
      tags: builds

    - name: Environments
      ansible.builtin.include_role:
        name: gpufleet.stack.envs
        rolespec_validate: false
        apply: {tags: envs}
      when: "'envs' in _work"
      tags: envs

    - name: Images
      ansible.builtin.include_role:
        name: gpufleet.stack.images
        rolespec_validate: false
        apply: {tags: images}
      when: "'images' in _work"
      tags: images

    - name: Job scripts and users' commands
      ansible.builtin.include_role:
        name: gpufleet.stack.jobs
        rolespec_validate: false
        apply: {tags: jobs}
      when: "'jobs' in _work"
      tags: jobs

    - name: Shared prefix
      ansible.builtin.include_role:
        name: gpufleet.stack.shared
        rolespec_validate: false
        apply: {tags: shared}
      when: "'shared' in _work"
      tags: shared

    - name: Legacy macOS
      ansible.builtin.include_role:
        name: gpufleet.stack.macos
        rolespec_validate: false
        apply: {tags: macos}
      when: "'macos' in _work"
      tags: macos

    - name: Workspaces
      ansible.builtin.include_role:
        name: gpufleet.stack.workspaces
        rolespec_validate: false
        apply: {tags: workspaces}
      when: "'workspaces' in _work"
      tags: workspaces

    # After all that jobs need, since a node takes them as soon as it is up.
    - name: Slurm
      ansible.builtin.include_role:
        name: gpufleet.stack.slurm
        rolespec_validate: false
        apply: {tags: slurm}
      when: "'slurm' in _work"
      tags: slurm

    # Last, so that one user's expired key holds up nothing else.
    - name: Registry logins
      ansible.builtin.include_role:
        name: gpufleet.stack.ngc
        rolespec_validate: false
        apply: {tags: ngc}
      when: "'ngc' in _work"
      tags: ngc

# After the modulefiles are gone, and on all hosts, since one without other work may run a job from these files.
- name: Remove
  hosts: all
  gather_facts: false
  vars:
    ansible_pipelining: true
    _just_surveyed: true
    _modules_come_first: true
  tasks:
    - name: Finish unless an absent toolkit or image still has files
      ansible.builtin.meta: end_play
      when: not lookup('gpufleet.stack.generations', 'removals_pending')
      tags: always

    - name: Absent CUDA toolkits
      ansible.builtin.include_role:
        name: gpufleet.stack.cuda
        tasks_from: remove
        rolespec_validate: false
        apply: {tags: cuda}
      tags: cuda

    - name: Absent images
      ansible.builtin.include_role:
        name: gpufleet.stack.images
        tasks_from: remove
        rolespec_validate: false
        apply: {tags: images}
      tags: images

- name: Usage
  hosts: all
  gather_facts: false
  vars:
    _usage: "{{ lookup('gpufleet.stack.plan', 'usage') }}"
  tasks:
    - name: How to use it
      ansible.builtin.debug:
        msg: "{{ _usage }}"
      when: _usage | length > 0 and not ansible_check_mode
