"""The `grant` form, and the checks that ralx makes itself under a grant."""
