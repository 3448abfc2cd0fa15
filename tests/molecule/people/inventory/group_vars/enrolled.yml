---
gpufleet_users__directory:
  - {directory_group: gpu-users, groups: [render]}
  - name: member2
    directory: true
    ssh_keys: "{{ lab_ssh_public_key }}"
    ngc_api_key: "{{ member2_key | default(lab_registry_key) }}"
  - {name: named}
