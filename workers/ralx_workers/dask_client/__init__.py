"""The process in which a host is a client of Dask, so that the host itself never imports it (D20)."""
