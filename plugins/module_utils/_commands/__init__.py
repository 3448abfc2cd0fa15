"""Programs that gpufleet installs on hosts. Each is copied there with the files that it imports."""
