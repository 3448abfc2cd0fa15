---
galaxy_info:
  author: The gpufleet maintainers
  description: Install NVIDIA's driver on hosts that have a GPU
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
dependencies:
  - role: gpufleet.stack.preflight
