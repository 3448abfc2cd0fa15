---
# This machine, without root. Everything goes to ~/gpufleet.
gpufleet_scope: user

gpufleet_cuda:
  - {version: auto, cudnn: auto}

gpufleet_envs:
  - {name: numeric, python: "3.12", conda: [numpy], pip: [scikit-learn]}
