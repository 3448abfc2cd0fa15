---
# MIG under a Slurm 22.05 that gpufleet runs, from a bare host through two upgrades. The driver is a fake.
platforms:
  - {name: head, os: debian-12}
  - {name: node1, os: debian-12, groups: [nodes], gpus: ["10de:20b0", "10de:20b0"], cloud_kernel: true, live_driver: true}

ansible:
  playbooks: {prepare: ../_shared/vendors.yml}

scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
