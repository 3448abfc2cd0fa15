---
# Access follows the declaration. Each test has its own inventory and users. server2 is reached through sudo.
platforms:
  - {name: server1, os: debian-13, groups: [enrolled], shared: true}
  - {name: server2, os: debian-12, groups: [apart], shared: true}

ansible:
  playbooks: {prepare: ../_shared/directory_service.yml}

scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
