"""What crosses between the host and a worker, and how it is encoded. Both processes use this."""
