---
# Toolkits from archives and adopted directories, beside a site's own modules. Each host is also a one-node Slurm cluster.
platforms:
  - {name: lmod, os: debian-13, groups: [with_lmod]}
  - {name: tcl, os: debian-12, groups: [with_tcl]}

ansible:
  playbooks:
    prepare: ../_shared/site_with_modules.yml

scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
  converge_sequence: [create, prepare, converge]
