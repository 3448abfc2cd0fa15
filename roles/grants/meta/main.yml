---
galaxy_info:
  author: The gpufleet maintainers
  description: Remove and record access
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
dependencies:
  - role: gpufleet.stack.preflight
