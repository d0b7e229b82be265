"""Grants as data, and their enforcement by the kernel. Each module says which process runs it."""
