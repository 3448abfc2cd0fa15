---
gpufleet_users:
  - {name: user1, ssh_keys: "{{ lab_ssh_public_key }}", groups: [lab], docker: rootless}
