---
# Generated from the schema by tools/generate_reference.py.
argument_specs:
  main:
    short_description: Provide sbatch scripts and the users' commands for Slurm
    options:
      gpufleet_jobs:
        type: raw
        description: Ready sbatch scripts, in `<prefix>/jobs`. A list.
        options:
          name:
            type: raw
            description: The script is `<prefix>/jobs/<name>.sbatch`. Required.
          command:
            type: raw
            description: What each task runs, as in a shell. The script's own arguments follow it.
              Required unless the job is `absent`. Default ``.
          partition:
            type: raw
            description: The cluster's default where left out.
          nodes:
            type: raw
            description: How many nodes it takes.
          gpus_per_node:
            type: raw
            description: How many GPUs or MIG instances it takes on each.
          gpu_type:
            type: raw
            description: Their type as Slurm names it, like `h100` or `1g.10gb`. Any where left out.
          tasks_per_node:
            type: raw
            description: Processes on each node. One for each GPU where left out.
          cpus_per_task:
            type: raw
            description: CPUs for each process.
          time:
            type: raw
            description: Its time limit, like `"02:00:00"`.
          env:
            type: raw
            description: The environment that it runs in, from `gpufleet_envs`.
          image:
            type: raw
            description: The image that it runs in, from `gpufleet_images`.
          launcher:
            type: raw
            description: What starts the processes. With `none` the command runs once, on the first
              node. One of `srun`, `mpirun`, `torchrun`, `none`. Default `srun`.
          setup:
            type: raw
            description: Shell lines that come first, like `source /sw/batch/init.sh`. A list.
          modules:
            type: raw
            description: Modules to load after those, and before the environment or image. A list.
          environment:
            type: raw
            description: 'Variables for all its processes, like `{NCCL_DEBUG: INFO}`. `$NAME` in
              a value is the user''s variable.'
          sbatch:
            type: raw
            description: 'More long options of `sbatch`, like `{mem: 64G, exclusive: true}`.'
          state:
            type: raw
            description: '`absent` removes its script. Queued and running jobs have their own copy.
              One of `present`, `absent`. Default `present`.'
      gpufleet_slurm:
        type: raw
        description: The Slurm cluster that this host belongs to, or submits to.
        options:
          managed:
            type: raw
            description: '`false` describes a cluster that someone else runs. It needs no root, and
              gives jobs and the users'' commands.'
          cluster:
            type: raw
            description: The cluster's name. Default `cluster`.
          controller:
            type: raw
            description: The host that runs `slurmctld`. A managed cluster needs one.
          partitions:
            type: raw
            description: Their hosts are the nodes. Any other host that has this variable can submit
              jobs. A list.
            options:
              targets:
                type: raw
                description: Names from `gpufleet_targets` that describe its nodes. In a managed
                  cluster each needs a `group`. A list.
              name:
                type: raw
                description: What `sbatch -p` calls it. Required.
              group:
                type: raw
                description: The inventory group of its nodes.
              default:
                type: raw
                description: Takes the jobs that name no partition. The first does, where none says
                  so.
              max_time:
                type: raw
                description: The longest that a job may ask for, like `"2-00:00:00"`.
              max_nodes:
                type: raw
                description: The most nodes that a job may ask for.
              settings:
                type: raw
                description: 'More keys for its line in `slurm.conf`, like `{AllowGroups: vision}`.'
          network:
            type: raw
            description: The network that the daemons talk on, like `10.1.0.0/16`. The one that most
              hosts share, where left out.
          cgroups:
            type: raw
            description: Confines jobs to their cores, memory and GPUs. On wherever a node's cgroups
              can do it, where left out.
          settings:
            type: raw
            description: More keys for `slurm.conf`. They replace gpufleet's of the same name.
          take_over:
            type: raw
            description: Replaces a configuration or a node's munge key that gpufleet did not make,
              and keeps a copy.
          nodeset:
            type: raw
            description: Installs ClusterShell's `nodeset`. On in a managed cluster, where left out.
