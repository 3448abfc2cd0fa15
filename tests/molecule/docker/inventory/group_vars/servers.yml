---
gpufleet_network: {proxy: "{{ lab_proxy }}", no_proxy: "{{ lab_no_proxy }}", ca_bundle: "{{ lab_ca_bundle }}"}
gpufleet_ngc: {registry: "{{ lab_registry }}", api_key: "{{ lab_registry_key }}"}
gpufleet_hardware: {driver: "580"}
gpufleet_gpu: {}
gpufleet_docker: {pull: ["{{ lab_registry }}/nvidia/pytorch:25.02-py3"]}

gpufleet_users:
  - {name: user1, uid: 2001, ssh_keys: "{{ lab_ssh_public_key }}", docker: group}
  - {name: user2, uid: 2002, ssh_keys: "{{ lab_ssh_public_key }}", docker: rootless, ngc_api_key: "{{ lab_registry_key }}"}
  - {name: user3, uid: 2003, ssh_keys: "{{ lab_ssh_public_key }}", docker: rootless}

gpufleet_workspaces:
  - {name: DeepLearningTemplate, python: "3.11", x11: true, base_image: "{{ lab_registry }}/library/python:3.11-slim"}
  - {name: Course, base_image: "{{ lab_registry }}/nvidia/pytorch:25.02-py3", template: files/course}
