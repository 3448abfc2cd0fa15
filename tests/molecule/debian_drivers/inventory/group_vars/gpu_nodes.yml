---
gpufleet_driver: {version: "470"}
