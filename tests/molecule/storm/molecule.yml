---
# Fault injection: killed runs, dropped connections, full disks and failing servers.
# GPUFLEET_TEST_SEED seeds the random kill times.
platforms:
  - {name: server1, os: debian-13, groups: [servers]}
