---
# A real Slurm and munge. The GPUs are sysfs entries and copies of /dev/null. The tests share state and run in order.
platforms:
  - {name: head, os: debian-13, shared: true}
  - {name: node1, os: debian-13, groups: [nodes, big], gpus: ["10de:2330", "10de:2330"], shared: true}
  - {name: node2, os: debian-13, groups: [nodes, small], gpus: ["10de:20b0"], shared: true}

ansible:
  playbooks: {prepare: ../_shared/device_files.yml}

scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
