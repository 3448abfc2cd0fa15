---
- name: Create existing configuration and a fake NVIDIA Container Toolkit
  hosts: servers
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Write the files
      ansible.builtin.shell: |
        set -eu
        mkdir -p /etc/docker /etc/nvidia-container-runtime /run/cdi /net
        echo '{"log-driver": "local"}' > /etc/docker/daemon.json
        sed -i 's/^X11Forwarding yes/X11Forwarding no/' /etc/ssh/sshd_config
        systemctl reload ssh

        printf '#!/bin/sh\nexec runc "$@"\n' > /usr/local/bin/nvidia-container-runtime
        printf '#!/bin/sh\n' > /usr/local/bin/nvidia-container-runtime-hook
        chmod 755 /usr/local/bin/nvidia-container-runtime*
        printf '[nvidia-container-cli]\n#no-cgroups = false\n' > /etc/nvidia-container-runtime/config.toml
        mknod -m 666 /dev/nvidia0 c 195 0
        cat > /run/cdi/nvidia.yaml <<END
        cdiVersion: 0.5.0
        kind: nvidia.com/gpu
        devices: [{name: all, containerEdits: {deviceNodes: [{path: /dev/nvidia0}]}}]
        END

        # A home that is on no local disk, for a user without subordinate ids.
        mount -t tmpfs -o mode=755 tmpfs /net
        useradd --create-home --base-dir /net --shell /bin/bash --password '*' --uid 2003 --key SUB_UID_COUNT=0 user3
      changed_when: true
