---
# Images in a shared prefix, which an x86 host also fills for Arm machines. The node only reads it.
# The tests share state and run in the order of their files.
platforms:
  - {name: login1, os: debian-13, shared: true}
  - {name: node1, os: debian-12, shared_readonly: true}
