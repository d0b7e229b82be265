"""Enforcing a grant with Landlock, seccomp and namespaces. It runs in the forker or in a confined worker."""
