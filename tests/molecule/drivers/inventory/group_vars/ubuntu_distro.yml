---
fake_os: ubuntu-24.04
