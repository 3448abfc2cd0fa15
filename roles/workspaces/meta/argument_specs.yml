---
# Generated from the schema by tools/generate_reference.py.
argument_specs:
  main:
    short_description: Deliver Docker Compose projects to users
    options:
      gpufleet_workspaces:
        type: raw
        description: Docker Compose projects, delivered to each user who has Docker. A list.
        options:
          name:
            type: raw
            description: The folder in `~/Projects`. Required.
          python:
            type: raw
            description: The Python of the container. Default `3.12`.
          pip:
            type: raw
            description: The first lines of its `requirements.txt`. A list.
          base_image:
            type: raw
            description: An image with `python`, `pip` and `useradd`. Docker's `python:<version>-slim`
              where left out.
      gpufleet_users:
        type: raw
        description: Accounts and what each gets. A list.
        options:
          name:
            type: raw
            description: The account, which is created where it is missing. Required.
          uid:
            type: raw
            description: The same on every host. Where left out, each host picks one.
          ssh_keys:
            type: raw
            description: Public keys to add to the account's own. A list.
          docker:
            type: raw
            description: '`group` gives access to the shared Docker daemon, which equals root. One
              of `group`, `none`. Default `none`.'
          ngc_api_key:
            type: raw
            description: The user's own key. It logs them in to `gpufleet_ngc.registry`.
