"""The Python API behind the names that `ralx` exports."""
