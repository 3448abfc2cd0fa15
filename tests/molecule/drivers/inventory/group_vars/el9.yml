---
fake_os: rocky-9.6
gpufleet_scratch: /var/tmp/my scratch
gpufleet_driver: {version: "570"}
gpufleet_gpu: {dcgm: true}
gpufleet_docker: {}
