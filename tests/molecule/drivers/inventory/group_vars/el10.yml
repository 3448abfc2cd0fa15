---
fake_os: rocky-10.0
gpufleet_driver: {version: 580.82.07, kernel_modules: proprietary}
