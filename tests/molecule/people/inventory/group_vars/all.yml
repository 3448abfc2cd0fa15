---
gpufleet_network: {proxy: "{{ lab_proxy }}", no_proxy: "{{ lab_no_proxy }}", ca_bundle: "{{ lab_ca_bundle }}"}
gpufleet_ngc: {registry: "{{ lab_registry }}", org: lab, ask_at_login: true}

# The hash of the password "first-password".
first_hash: $6$gpufleet$Lcv38fcor3zDAsYHJujQ81cgd172bJwGc0iKY8RQ44T30rpptwn7ZzkGODrLw8i5BvLbVySs0McrEarI5nd86/

gpufleet_users:
  - name: user1
    ssh_keys: "{{ lab_ssh_public_key }}"
    password_hash: "{{ first_hash }}"
    ngc_api_key: "{{ lab_registry_key }}"
  - {name: user2, ssh_keys: "{{ lab_ssh_public_key }}"}
  - {name: veteran}
