"""The space as a pure state machine: commands and the time go in; replies and effects come out.

No I/O, no clock, no threads and no protobuf. `engine.Engine` is the way in.
"""
