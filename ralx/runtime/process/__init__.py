"""External commands, and the pipes and files that they read and write."""
