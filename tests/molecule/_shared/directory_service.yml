---
- name: Configure a fake directory service and an unmanaged account
  hosts: enrolled
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Provide additional users through NSS, as SSSD does
      ansible.builtin.shell:
        executable: /bin/bash
        cmd: |
          set -eo pipefail
          apt-get update && apt-get install --yes --no-install-recommends libnss-extrausers
          sed -i -E 's/^(passwd|group|shadow):.*/& extrausers/' /etc/nsswitch.conf
          cd /var/lib/extrausers
          printf '%s\n' staff:x:5000: gpu-users:x:5100:member1,member2,named > group
          for entry in member1:5001:5000 member2:5002:5000 primary:5003:5100 named:5004:5000; do
            name=${entry%%:*} ids=${entry#*:}
            echo "$name:x:$ids::/home/$name:/bin/bash" >> passwd
            echo "$name:*:20000::::::" >> shadow
            mkdir -m 700 "/home/$name" && chown "$ids" "/home/$name"
          done
          useradd --create-home --uid 1234 --shell /bin/bash veteran
      environment: {http_proxy: "{{ lab_proxy }}"}
      changed_when: true
