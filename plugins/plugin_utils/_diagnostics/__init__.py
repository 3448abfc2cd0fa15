"""The controller side of `gpufleet doctor`: each host's expected state, NCCL pairing, and plan and drift checks."""
