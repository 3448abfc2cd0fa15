---
# Generated from the schema by tools/generate_reference.py.
argument_specs:
  plan:
    short_description: Probe, plan and survey, before any host is changed
    options:
      gpufleet_scope:
        type: raw
        description: '`user` needs no root, and writes only below the prefix. One of `system`, `user`.
          Default `system`.'
      gpufleet_prefix:
        type: raw
        description: 'Where software goes: `/opt/gpufleet`, or `~/gpufleet` in user scope. It takes
          no spaces.'
      gpufleet_scratch:
        type: raw
        description: Where images are unpacked and builds compile. Below the prefix where left out.
          If missing, made like /tmp.
      gpufleet_network:
        type: raw
        description: Proxy, certificate authorities and mirrors.
        options:
          proxy:
            type: raw
            description: The HTTP proxy that hosts use. The controller follows its own environment.
          share_proxy_password:
            type: raw
            description: Gives users a `proxy` whose URL has credentials. Otherwise only root gets
              such a proxy.
          fetch:
            type: raw
            description: '`controller` has the hosts download through their SSH connection, so that
              they need no other. One of `host`, `controller`. Default `host`.'
          no_proxy:
            type: raw
            description: Hosts and domains that are reached directly. A list.
          ca_bundle:
            type: raw
            description: A PEM file on the controller with further certificate authorities to trust.
          mirrors:
            type: raw
            description: Where packages come from, for the controller and the hosts.
            options:
              conda:
                type: raw
                description: 'A mirror of the conda-forge channel: the address above `linux-64/`.'
              pypi:
                type: raw
                description: A mirror of PyPI's simple index.
              pytorch:
                type: raw
                description: 'PyTorch''s wheel indexes: the address above `cu126/`. Default `https://download.pytorch.org/whl`.'
              nvidia:
                type: raw
                description: 'NVIDIA''s repositories: the address above `ubuntu2404/` and `rhel9/`.
                  Default `https://developer.download.nvidia.com/compute/cuda/repos`.'
              container_toolkit:
                type: raw
                description: 'The container toolkit''s repository for apt: the address above `gpgkey`
                  and `stable/`. Default `https://nvidia.github.io/libnvidia-container`.'
              docker:
                type: raw
                description: 'Docker''s repositories for dnf: the address above `rhel/`. Default
                  `https://download.docker.com/linux`.'
              epel:
                type: raw
                description: 'EPEL, which has DKMS: the address above `9/`. Default `https://dl.fedoraproject.org/pub/epel`.'
          fingerprints:
            type: raw
            description: 'The OpenPGP keys to trust, in place of those that gpufleet knows: after
              a rotation, or for a mirror''s own.'
            options:
              nvidia:
                type: raw
                description: For NVIDIA's repositories. A list.
              container_toolkit:
                type: raw
                description: For the container toolkit's repository. A list.
              docker:
                type: raw
                description: For Docker's repositories. A list.
              epel:
                type: raw
                description: For EPEL. A list.
      gpufleet_hardware:
        type: raw
        description: 'What the probe cannot see: for offline plans, and machine images built without
          their GPU.'
        options:
          gpus:
            type: raw
            description: Names or PCI ids, one for each card. A list.
          arch:
            type: raw
            description: The CPU architecture. One of `x86_64`, `aarch64`.
          os:
            type: raw
            description: Distribution and release, like `debian-13`.
          driver:
            type: raw
            description: The driver that is installed.
          cpu:
            type: raw
            description: The CPU's level, like `x86-64-v3` or `haswell`. Source builds are compiled
              for it.
      gpufleet_targets:
        type: raw
        description: Other machines that this host installs for. A list.
        options:
          name:
            type: raw
            description: What `targets` calls it. Required.
          group:
            type: raw
            description: Takes the hardware from this group's hosts. The other keys override it.
          gpus:
            type: raw
            description: Names or PCI ids, one for each card of a machine. A list.
          arch:
            type: raw
            description: The CPU architecture. Without a group, this host's own where left out. One
              of `x86_64`, `aarch64`.
          os:
            type: raw
            description: Distribution and release, like `rocky-9`. Without a group, this host's own
              where left out.
          driver:
            type: raw
            description: The driver that those machines have.
          cpu:
            type: raw
            description: Their CPUs' level, like `x86-64-v3` or `haswell`. Source builds are compiled
              for it.
      gpufleet_lock_dir:
        type: raw
        description: 'Where locks are kept: `locks/` beside the inventory.'
      gpufleet_lock_mode:
        type: raw
        description: '`frozen` refuses a missing or stale lock, and writes none. One of `auto`, `frozen`.
          Default `auto`.'
      gpufleet_accept:
        type: raw
        description: Codes of findings that become notes. A list.
      gpufleet_tables:
        type: raw
        description: The site's own rows for the compatibility tables, by table.
      preflight_timeout:
        type: raw
        description: Seconds that a host may take to answer, then or later, while the others wait
          for it. Default `600`.
