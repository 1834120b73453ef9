"""The networks. They never touch files or print."""
