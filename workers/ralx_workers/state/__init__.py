"""The host's record of its workers and their deliveries. It does no I/O, so a test can drive every path."""
