"""Registry credentials in users' homes."""
