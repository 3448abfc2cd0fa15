---
galaxy_info:
  author: The gpufleet maintainers
  description: Write the guide for the users of a site
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
