"""The SDK for asyncio: `async with aio.connect(...) as space`, and the blocking SDK's methods to await."""

from space_client.aio.collections import Deque, PriorityQueue, Queue, Stack
from space_client.aio.shell import Claim, Space, Subscription, Transaction, Watch, connect

__all__ = [
    "Claim",
    "Deque",
    "PriorityQueue",
    "Queue",
    "Space",
    "Stack",
    "Subscription",
    "Transaction",
    "Watch",
    "connect",
]
