"""A front end's side of a named session. It runs in the front end's own process (D18)."""
