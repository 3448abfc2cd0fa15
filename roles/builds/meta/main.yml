---
galaxy_info:
  author: The gpufleet maintainers
  description: Build wheels from source for the target machines
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
dependencies:
  - role: gpufleet.stack.preflight
  - role: gpufleet.stack.cuda
    when: not _modules_come_first | default(false)
