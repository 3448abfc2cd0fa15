---
# The base of every scenario. Run one from the repository's root:
#   MOLECULE_GLOB='tests/molecule/*/molecule.yml' molecule test -s NAME
prerun: false # it would install a copy of the collection, which goes stale
driver:
  name: default

ansible:
  playbooks:
    create: ../_shared/create.yml
    converge: ../../../site.yml
    destroy: ../_shared/destroy.yml
  env:
    PYTHONPATH: ${MOLECULE_PROJECT_DIRECTORY}
  cfg:
    defaults:
      callback_plugins: ${MOLECULE_PROJECT_DIRECTORY}/tests/molecule/_shared/callback_plugins
      callbacks_enabled: record_changes
      host_key_checking: true
      inventory_ignore_patterns: ^files$$

provisioner:
  name: ansible
  inventory:
    links:
      group_vars: inventory/group_vars

verifier:
  name: testinfra
  additional_files_or_dirs:
    - ../../_shared/test_*.py
  env:
    PYTEST_PLUGINS: tests.molecule._shared.fixtures

scenario:
  test_sequence: [destroy, create, check, converge, idempotence, verify, destroy]
  create_sequence: [create]
  check_sequence: [create, check]
  converge_sequence: [create, converge]
  destroy_sequence: [destroy]
