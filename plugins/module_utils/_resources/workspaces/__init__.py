"""Users' Docker Compose projects and their X11 displays."""
