"""Each module has a function `generate_files`, which returns the text of its files by path."""
