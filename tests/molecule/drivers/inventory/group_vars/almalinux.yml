---
fake_os: almalinux-9.6
