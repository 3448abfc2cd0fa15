---
gpufleet_envs:
  - {name: numeric, python: "3.12", conda: [numpy], pip: [scikit-learn]}
gpufleet_docker:
  daemon: {log-driver: local}
