"""What runs in a Dask worker: our task, and a launcher for each host that it serves (D20)."""
