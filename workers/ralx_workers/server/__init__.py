"""The server of a named session: the collector and the ledger, with a journal and a socket (D18, D19)."""
