---
# Every OS family in the platform table, with real apt and dnf against fake repositories.
# Each host's `fake_os` in the inventory is the OS that it reports.
platforms:
  - {name: debian, groups: [debian_nvidia], nvswitch: true,
     <<: &host {os: debian-12, gpus: ["10de:20b0"], cloud_kernel: true, live_driver: true}}
  - {name: ubuntu, groups: [ubuntu_nvidia], nvswitch: true, <<: *host}
  - {name: canonical, groups: [ubuntu_distro], <<: *host}
  - {name: signed, groups: [ubuntu_distro], secure_boot: true, <<: *host}
  - {name: rocky9, groups: [el9], nvswitch: true, <<: *host}
  - {name: rocky10, groups: [el10], nvswitch: true, <<: *host}
  - {name: alma, groups: [almalinux], nvswitch: true, secure_boot: true, <<: *host}
  - {name: rhel, groups: [rhel10], <<: *host}
  - {name: amazon, groups: [amazon_linux], <<: *host}

ansible:
  playbooks:
    prepare: ../_shared/vendors.yml

scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
