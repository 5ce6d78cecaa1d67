"""The SDK's methods, each written once as a generator that both the blocking and the asyncio SDK run.

`calling`, `claims`, `entries`, `queries` and `rows` are hot, and are kept fit for mypyc: they define no Struct, no
generic dataclass, and no class that another module subclasses.
"""
