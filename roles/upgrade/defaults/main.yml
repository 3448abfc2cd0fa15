---
upgrade_wait: 60 # minutes, for a host's jobs to end
upgrade_reboot_wait: 20 # minutes, for a host to come back
upgrade_slurm_node: "" # the host's name in Slurm, where it cannot be found out
