---
# Debian's real driver packages, built by DKMS: 470 and 535 on Debian 12, and 550 on Debian 13.
platforms:
  - {name: bookworm, os: debian-12, groups: [gpu_nodes], gpus: ["10de:1db4"], cloud_kernel: true, live_driver: true}
  - {name: trixie, os: debian-13, gpus: ["10de:20b0"], cloud_kernel: true}
