"""A session's private network, and the proxy that is its only way out."""
