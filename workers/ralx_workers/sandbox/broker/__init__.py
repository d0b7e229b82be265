"""The thread that answers, for confined commands, the few system calls that a filter cannot judge."""
