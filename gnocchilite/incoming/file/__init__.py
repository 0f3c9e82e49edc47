"""The `file` driver: a log in a folder of this host."""
