---
# Generated from the schema by tools/generate_reference.py.
argument_specs:
  main:
    short_description: Set up the GPUs, now and at every boot
    options:
      gpufleet_gpu:
        type: raw
        description: MIG layouts, power limits and monitoring, on hosts that have a GPU.
        options:
          mig:
            type: raw
            description: 'Each card''s MIG instances, counted by profile, like `{3g.40gb: 1, 1g.10gb:
              4}`. `false` turns MIG off.'
          power_limit:
            type: raw
            description: Each card's power limit in watts.
          cards:
            type: raw
            description: Cards that differ from the rest. A list.
            options:
              index:
                type: raw
                description: Which cards, as `nvidia-smi` numbers them. A list. Required.
              mig:
                type: raw
                description: Their MIG layout, in place of the host's.
              power_limit:
                type: raw
                description: Their power limit, in place of the host's.
          dcgm:
            type: raw
            description: Runs NVIDIA's Data Center GPU Manager.
          exporter:
            type: raw
            description: Runs DCGM's exporter for Prometheus.
