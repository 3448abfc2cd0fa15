---
# A shared server: Docker, rootless and shared, and the workspaces of its users.
# The tests share state and run in the order of their files.
platforms:
  - {name: server, os: debian-13, groups: [servers], gpus: ["10de:20b0"]}

ansible:
  playbooks: {prepare: ../_shared/docker_server.yml}

scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
