---
# Accounts and registry logins. The first host has a directory service, and the second is reached through sudo.
# The tests share state and run in the order of their files.
platforms:
  - {name: server1, os: debian-13, groups: [enrolled]}
  - {name: server2, os: debian-12, groups: [apart]}

ansible:
  playbooks: {prepare: ../_shared/directory_service.yml}

scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
