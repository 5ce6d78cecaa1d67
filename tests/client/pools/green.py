"""A handler whose module applies gevent's patches. Only `space work` may import it."""

from gevent import monkey

monkey.patch_all()

import threading  # noqa: E402

from tests.client.pools.jobs import Job  # noqa: E402

together = threading.Barrier(5)


def perform(job: Job):
    """Gives the real thread, once five jobs are running."""
    together.wait(10)
    return monkey.get_original("threading", "get_ident")()
