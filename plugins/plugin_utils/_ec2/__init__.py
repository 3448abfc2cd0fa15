"""Plans EC2 instances for the hosts that declare one. This package imports neither Ansible nor boto3."""
