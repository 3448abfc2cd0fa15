---
gpufleet_network: {proxy: "{{ lab_proxy }}", no_proxy: "{{ lab_no_proxy }}", ca_bundle: "{{ lab_ca_bundle }}"}
gpufleet_driver: {source: distro, version: "535"}
gpufleet_gpu: {mig: {3g.20gb: 2}}
