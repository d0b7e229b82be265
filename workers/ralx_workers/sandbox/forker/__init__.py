"""The process that starts confined commands, and the client that asks it to."""
