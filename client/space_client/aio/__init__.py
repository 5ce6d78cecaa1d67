"""The SDK for asyncio: `async with aio.connect(...) as space`, and the blocking SDK's methods to await."""

from space_client.aio.shell import Claim, Space, Subscription, Transaction, Watch, connect

__all__ = ["Claim", "Space", "Subscription", "Transaction", "Watch", "connect"]
