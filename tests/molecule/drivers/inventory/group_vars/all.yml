---
gpufleet_network: {proxy: "{{ lab_proxy }}", no_proxy: "{{ lab_no_proxy }}", ca_bundle: "{{ lab_ca_bundle }}"}
gpufleet_network__vendors: "{{ lab_vendors }}"
gpufleet_driver: {}
