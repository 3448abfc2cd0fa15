---
# One host with each kind of resource that gpufleet manages. Drivers, GPU settings, toolkits and rootless Docker are
# tampered with in their own scenarios.
platforms:
  - {name: server1, os: debian-13, groups: [servers]}
