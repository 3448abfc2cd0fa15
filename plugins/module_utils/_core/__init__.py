"""The resource protocol, and the code that runs modules and detects drift."""
