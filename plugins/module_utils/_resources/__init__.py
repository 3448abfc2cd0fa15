"""One package for each subject of host resources."""
