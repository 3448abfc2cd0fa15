---
namespace: gpufleet
name: stack
version: 0.3.0
readme: README.md
description: Declare the GPU stack of your machines, prove that it fits, and apply it
authors:
  - The gpufleet maintainers
license:
  - GPL-3.0-or-later
tags: [linux, infrastructure, nvidia, cuda, conda, hpc]
repository: ""
build_ignore:
  - .*
  - "*.tar.gz"
  - Makefile
  - ansible.cfg
  - benchmarks
  - collections
  - dist
  - inventories/local/locks
  - pyproject.toml
  - site.yml
  - src
  - tests
  - tools
