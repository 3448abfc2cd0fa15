"""Code shared by the resource types for users: home directories, account state and user selection."""
