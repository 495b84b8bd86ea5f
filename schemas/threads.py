"""Work in threads, a bounded way ahead of its consumer."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def cores() -> int:
    """The cores that this process may use, which a batch scheduler keeps below the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ahead(function: Callable[[T], U], items: Iterable[T], workers: int) -> Iterator[U]:
    """`map`, in order and in the caller's context. Unlike `Executor.map`, it holds only a few results."""
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[U]] = deque()
    try:
        for item in items:
            running.append(pool.submit(copy_context().run, function, item))
            if len(running) > workers + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
