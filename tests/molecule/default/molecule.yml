---
# The main scenario: two groups with different declarations, in one run over SSH.
platforms:
  - {name: gpu1, os: debian-12, groups: [gpu_nodes], gpus: ["10de:20b0"], cloud_kernel: true}
  - {name: server1, os: debian-13, groups: [servers]}
