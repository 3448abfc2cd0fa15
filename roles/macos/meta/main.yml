---
galaxy_info:
  author: The gpufleet maintainers
  description: Set up CUDA and PyTorch on an old Mac
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
dependencies:
  - role: gpufleet.stack.preflight
