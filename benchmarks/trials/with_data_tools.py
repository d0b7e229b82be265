"""What a data team runs, on loky or on ralx with no option. The time includes the pool's start."""

import time

TASKS = 40


def fit(seed):
    """About 100 ms."""
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier

    rows, labels = make_classification(800, 20, random_state=seed)
    return RandomForestClassifier(36, random_state=seed).fit(rows, labels).score(rows, labels) > 0.9


def summarise(seed):
    import numpy
    import pandas

    numbers = numpy.random.default_rng(seed)
    table = pandas.DataFrame({"key": numbers.integers(0, 1000, 400_000), "value": numbers.random(400_000)})
    table["name"] = table["key"].map("group {}".format)
    return len(table.groupby("name")["value"].agg(["mean", "median", "std"])) == 1000


def on_pool(name, work, width):
    make = __import__(name).Executor if name == "ralx" else __import__(name).ProcessPoolExecutor
    began = time.perf_counter()
    with make(width) as pool:
        assert list(pool.map(globals()[work], range(TASKS))) == [True] * TASKS
        return {"time": time.perf_counter() - began}


def cross_validation(name, width):
    from joblib import parallel_config
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import cross_val_score

    rows, labels = make_classification(800, 20, random_state=0)
    began = time.perf_counter()
    if name == "ralx":
        __import__(name).register_joblib()
    with parallel_config(backend=name):
        scores = cross_val_score(
            RandomForestClassifier(36, random_state=0), rows, labels, cv=TASKS, n_jobs=width
        )
    assert len(scores) == TASKS and scores.mean() > 0.8
    return {"time": time.perf_counter() - began}
