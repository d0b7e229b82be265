"""The language server: a front end on the parser and the checker. It runs no ral."""
