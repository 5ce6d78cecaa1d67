"""The asyncio SDK behind the blocking one's interface, so that one suite runs against both."""

import asyncio
import inspect
import threading

from space.system.greenlets import own_event_loop
from space_client import aio


class Loop:
    """An event loop on a thread of its own."""

    def __init__(self):
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=own_event_loop()(self.loop.run_forever), daemon=True)
        self._thread.start()

    def call(self, function, *args, **kwargs):
        """Call on the loop, await what needs it, and wrap what is asynchronous itself."""

        async def calling():
            result = function(*args, **kwargs)
            if inspect.isawaitable(result):
                result = await result
            return self._wrap(result)

        return asyncio.run_coroutine_threadsafe(calling(), self.loop).result()

    def _wrap(self, value):
        if isinstance(value, asyncio.Future):
            return BridgedFuture(self, value)
        if isinstance(value, list) and value and isinstance(value[0], aio.Claim):
            return [Bridged(self, claim) for claim in value]
        if hasattr(value, "__aenter__") or hasattr(value, "__anext__"):
            return Bridged(self, value)
        return value

    def close(self):
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()


class Bridged:
    def __init__(self, loop, target):
        self.loop = loop
        self.target = target

    def __getattr__(self, name):
        value = getattr(self.target, name)
        if not inspect.ismethod(value):
            return value
        return lambda *args, **kwargs: self.loop.call(value, *args, **kwargs)

    def __enter__(self):
        return self.loop.call(self.target.__aenter__)

    def __exit__(self, *details):
        return self.loop.call(self.target.__aexit__, *details)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self.loop.call(self.target.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None


class BridgedFuture(Bridged):
    def result(self, timeout=None):
        return self.loop.call(lambda: asyncio.wait_for(asyncio.shield(self.target), timeout))
