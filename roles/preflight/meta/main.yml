---
galaxy_info:
  author: The gpufleet maintainers
  description: Probe, plan and detect drift, before any host is changed
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
allow_duplicates: true # its own check decides, since another include may bring other variables
