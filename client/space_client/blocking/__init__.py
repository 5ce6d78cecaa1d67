"""The SDK for blocking callers. `aio` has the same modules for asyncio."""
