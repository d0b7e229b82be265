"""Sub-agents: the tools that start them, and the task that each one runs."""
