"""The part of the executor that runs in a worker."""
