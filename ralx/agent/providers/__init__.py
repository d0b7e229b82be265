"""Clients for the models that an agent talks to. Each uses its provider's own SDK."""
