---
fake_os: amzn-2023
