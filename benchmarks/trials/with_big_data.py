"""Large arguments, on `ralx.Executor` and on the standard library's executor."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import numpy as np

from trials import tasks


def _executor(name, width):
    if name == "stdlib":
        return ProcessPoolExecutor(width)
    import ralx

    return ralx.Executor(width, preload=["numpy", tasks.__name__])


def one_array(executor, size, count, width):
    """The host's peak RSS, and the time, for one array of `size` bytes that is given to each task."""
    array = np.random.default_rng(0).random(size // 8)
    began = time.perf_counter()
    with _executor(executor, width) as pool:
        items = list(pool.map(tasks.item, [array] * count, range(count)))
    elapsed = time.perf_counter() - began
    assert items == array[:count].tolist()
    return {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, "time": elapsed}


def shared_array(size):
    """From `submit` to the first statement of a task that takes a shared array: the median of 50."""
    delays = []
    with _executor("ralx", 1) as pool:
        shared = pool.share(np.arange(size // 8))
        for index in range(0, size // 8, size // 8 // 50):
            began = time.monotonic()
            started, item = pool.submit(tasks.timed_item, shared, index).result()
            assert item == index
            delays.append(started - began)
    return {"time": median(delays)}
