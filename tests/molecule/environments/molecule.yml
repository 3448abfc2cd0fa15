---
# Environments as an unprivileged user uses them, on a host that has neither git nor a GPU.
platforms:
  - {name: login1, os: debian-13, groups: [login]}
