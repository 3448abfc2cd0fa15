---
# The doctor, the report and adoption, on hosts where each layer is broken in turn. The driver is a fake.
platforms:
  - {name: node1, os: debian-13, groups: [nodes], gpus: ["10de:20b0", "10de:20b0"], shared: true,
     cloud_kernel: true, live_driver: true, nvswitch: true}
  - {name: node2, os: debian-13, groups: [nodes], gpus: ["10de:20b0", "10de:20b0"], shared: true,
     cloud_kernel: true, live_driver: true}

ansible:
  playbooks: {prepare: ../_shared/vendors.yml}

scenario:
  test_sequence: [destroy, create, prepare, converge, verify, destroy]
