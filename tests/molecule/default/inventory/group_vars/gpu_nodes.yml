---
# These mirror URLs serve nothing, so this site can install only from Debian.
gpufleet_network__unreachable:
  mirrors: {nvidia: "https://{{ lab_registry }}/nvidia", container_toolkit: "https://{{ lab_registry }}/toolkit"}
gpufleet_cuda:
  - {version: "12.2", cudnn: "8.9"}
  - {version: "12.4", cudnn: auto}
