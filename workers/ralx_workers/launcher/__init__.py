"""The part of the executor that runs in the launcher and in its keeper."""
