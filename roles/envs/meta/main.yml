---
galaxy_info:
  author: The gpufleet maintainers
  description: Build conda and virtual environments
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
dependencies:
  - role: gpufleet.stack.preflight
  - role: gpufleet.stack.modules
    when: not _modules_come_first | default(false)
