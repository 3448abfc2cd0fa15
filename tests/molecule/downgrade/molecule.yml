---
# Debian's real driver, built by DKMS twice: 535, and then down to 470.
platforms:
  - {name: gpu1, os: debian-12, gpus: ["10de:20b0"], cloud_kernel: true, live_driver: true}
