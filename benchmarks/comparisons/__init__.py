"""The comparisons, in a module for each group. A module joins the table by having a list called `COMPARISONS`.

Both sides have equal durability, start and end with Python objects, and use the same transport: a Unix socket against
ours, and TCP against our TCP and our gRPC. The peer gets its fastest Python client.
"""
