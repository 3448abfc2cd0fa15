---
fake_os: rhel-10.1
