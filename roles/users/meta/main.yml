---
galaxy_info:
  author: The gpufleet maintainers
  description: Create accounts
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
dependencies:
  - role: gpufleet.stack.preflight
  - role: gpufleet.stack.grants
    when: not _just_surveyed | default(false)
