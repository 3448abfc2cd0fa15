---
# Generated from the schema by tools/generate_reference.py.
argument_specs:
  main:
    short_description: Create accounts
    options:
      gpufleet_users:
        type: raw
        description: Accounts and what each gets. A list.
        options:
          name:
            type: raw
            description: The account, which is created where it is missing.
          directory_group:
            type: raw
            description: 'In place of `name`: all members of this group, from LDAP or the like. They
              are furnished, and never created.'
          directory:
            type: raw
            description: The account comes from LDAP or the like, and is never created.
          state:
            type: raw
            description: '`locked` ends the user''s access. `absent` also removes an account that
              gpufleet made. The home stays. One of `present`, `locked`, `absent`. Default `present`.'
          uid:
            type: raw
            description: The same on every host. Where left out, gpufleet picks one for all hosts,
              and locks it.
          ssh_keys:
            type: raw
            description: Public keys to add to the account's own. One that leaves this list is removed.
              A list.
          revoked_ssh_keys:
            type: raw
            description: Public keys to take out of the account's, whoever put them there. A list.
          password_hash:
            type: raw
            description: As in `/etc/shadow`. It is set once, and again when it changes here, so
              the user may choose another.
          groups:
            type: raw
            description: Local groups to join. A missing one is created, with the same gid on every
              host. A list.
          docker:
            type: raw
            description: '`rootless` gives a daemon of their own. `group` gives the shared daemon,
              which equals root. `none` ends that. One of `rootless`, `group`, `none`.'
          ngc_api_key:
            type: raw
            description: The user's own key. It logs them in to `gpufleet_ngc.registry`.
          ngc_logout:
            type: raw
            description: Takes the key for `gpufleet_ngc.registry` out of the user's files, whoever
              put it there.
