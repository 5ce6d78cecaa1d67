"""The SDK's methods, each written once as a generator that both the blocking and the asyncio SDK run."""
