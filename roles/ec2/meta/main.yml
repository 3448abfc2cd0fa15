---
galaxy_info:
  author: The gpufleet maintainers
  description: Launch or tear down the hosts' EC2 instances
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
