"""The part of the executor that runs in the host: the supervisor, and the collector's thread behind it."""
