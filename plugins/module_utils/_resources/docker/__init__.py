"""The shared Docker daemon, its images, and users' rootless daemons."""
