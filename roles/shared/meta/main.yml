---
galaxy_info:
  author: The gpufleet maintainers
  description: Verify a prefix that another host fills
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
dependencies:
  - role: gpufleet.stack.preflight
