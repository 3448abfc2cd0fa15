---
# GPU settings and upgrades, with real reboots under a Slurm that the site runs. The driver is a fake.
# The tests share state and run in the order of their files.
platforms:
  - {name: node1, os: debian-12, groups: [nodes], gpus: ["10de:20b0", "10de:20b0"], cloud_kernel: true, live_driver: true}
  - {name: node2, os: debian-12, groups: [nodes], gpus: ["10de:20b0"], cloud_kernel: true, live_driver: true, nvswitch: true}
  - {name: node3, os: debian-12, groups: [nodes], gpus: ["10de:20b0"], cloud_kernel: true, live_driver: true}
  - {name: head, os: debian-12, gpus: ["10de:20b0", "10de:1eb8"], cloud_kernel: true, live_driver: true}

ansible:
  playbooks: {prepare: ../_shared/slurm.yml}

scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
