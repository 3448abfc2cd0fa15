---
gpufleet_network: {proxy: "{{ lab_proxy }}", no_proxy: "{{ lab_no_proxy }}", ca_bundle: "{{ lab_ca_bundle }}"}
gpufleet_driver: {}
gpufleet_ngc: {registry: "{{ lab_registry }}", api_key: "{{ lab_registry_key }}"}

gpufleet_images:
  - name: tensorflow/25.02-tf2-py3_nv_container
    source: "{{ lab_registry }}/nvidia/tensorflow:25.02-tf2-py3"
    variable: TF_IMAGE

gpufleet_users:
  - name: user1
    uid: 2001
    ssh_keys: "{{ lab_ssh_public_key }}"
    docker: group
    ngc_api_key: "{{ lab_registry_key }}"
  - {name: user2, ssh_keys: "{{ lab_ssh_public_key }}"}

gpufleet_workspaces:
  - {name: DeepLearningTemplate, python: "3.11", pip: [tabulate], base_image: "{{ lab_registry }}/library/python:3.11-slim"}
