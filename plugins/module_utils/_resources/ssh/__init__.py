"""The SSH server's configuration and users' authorized keys."""
