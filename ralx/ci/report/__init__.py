"""A CI run's results, for a terminal, a log, JUnit and GitHub."""
