---
galaxy_info:
  author: The gpufleet maintainers
  description: Set up environment modules
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
allow_duplicates: true # a later include may bring the first module
dependencies:
  - role: gpufleet.stack.preflight
