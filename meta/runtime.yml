---
requires_ansible: ">=2.22.1,<2.23.0"
plugin_routing:
  modules:
    accounts: {action_plugin: gpufleet.stack.converge}
    builds: {action_plugin: gpufleet.stack.converge}
    displays: {action_plugin: gpufleet.stack.converge}
    docker_daemon: {action_plugin: gpufleet.stack.converge}
    docker_images: {action_plugin: gpufleet.stack.converge}
    docker_users: {action_plugin: gpufleet.stack.converge}
    driver: {action_plugin: gpufleet.stack.converge}
    files: {action_plugin: gpufleet.stack.converge}
    generations: {action_plugin: gpufleet.stack.converge}
    gpu: {action_plugin: gpufleet.stack.converge}
    grants: {action_plugin: gpufleet.stack.converge}
    health: {action_plugin: gpufleet.stack.converge}
    idle: {action_plugin: gpufleet.stack.converge}
    images: {action_plugin: gpufleet.stack.converge}
    logins: {action_plugin: gpufleet.stack.converge}
    mac: {action_plugin: gpufleet.stack.converge}
    maintenance: {action_plugin: gpufleet.stack.converge}
    munge: {action_plugin: gpufleet.stack.converge}
    packages: {action_plugin: gpufleet.stack.converge}
    permissions: {action_plugin: gpufleet.stack.converge}
    prefixes: {action_plugin: gpufleet.stack.converge}
    prune: {action_plugin: gpufleet.stack.converge}
    removals: {action_plugin: gpufleet.stack.converge}
    shared: {action_plugin: gpufleet.stack.converge}
    slurm: {action_plugin: gpufleet.stack.converge}
    toolkits: {action_plugin: gpufleet.stack.converge}
    workspaces: {action_plugin: gpufleet.stack.converge}
