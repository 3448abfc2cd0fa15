---
ansible_user: admin
gpufleet_network: {proxy: "{{ lab_proxy }}", no_proxy: "{{ lab_no_proxy }}", ca_bundle: "{{ lab_ca_bundle }}"}
gpufleet_ngc: {registry: "{{ lab_registry }}"}
gpufleet_envs: [{name: tiny, python: "3.12"}]
gpufleet_users:
  - {name: user1, ssh_keys: "{{ lab_ssh_public_key }}", docker: group, ngc_api_key: "{{ lab_registry_key }}"}
gpufleet_workspaces: [{name: Template}]
