"""Local accounts: creation, passwords, groups, locking and revocation."""
