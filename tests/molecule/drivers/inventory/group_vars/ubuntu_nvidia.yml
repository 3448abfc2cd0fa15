---
fake_os: ubuntu-24.04
ansible_user: admin
gpufleet_driver: {source: nvidia, version: "570"}
