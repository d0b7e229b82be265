"""The event log: writing it, finding it and reading it back."""
