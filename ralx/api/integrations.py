"""Offering the executor to other libraries, none of which is imported until it is asked for."""


def register_joblib() -> None:
    """Let `joblib.parallel_config(backend="ralx")` run joblib's calls as tasks of an executor.

    Its further keywords are `preload`, `warm`, `cluster`, `lost_after` and those of `Executor.with_options`.
    """
    try:
        import joblib
    except ModuleNotFoundError:
        raise ModuleNotFoundError("register_joblib needs joblib: pip install joblib", name="joblib") from None
    from ralx.api.joblib_backend import RalxBackend

    joblib.register_parallel_backend("ralx", RalxBackend)
