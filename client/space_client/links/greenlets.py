"""Lets gRPC run in a program that gevent has patched, where a wait inside gRPC would stop every greenlet."""

import sys
from functools import cache


def is_patched() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def make_room_for(channels: int) -> None:
    """gRPC then waits on the hub's real threads, one for each channel. Its other users must not run short."""
    import gevent

    usual = _prepare_grpc()
    pool = gevent.get_hub().threadpool
    pool.maxsize = max(pool.maxsize, usual + channels)


@cache
def _prepare_grpc() -> int:
    """Gives the number of threads that the hub may have, the channels' apart."""
    import gevent
    from grpc.experimental.gevent import init_gevent  # type: ignore[import-not-found]

    init_gevent()
    return int(gevent.get_hub().threadpool.maxsize) + 1
