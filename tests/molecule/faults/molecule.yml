---
# Faults on servers that are managed through sudo.
platforms:
  - {name: server1, os: debian-13, groups: [servers]}
  - {name: server2, os: debian-12, groups: [servers]}
