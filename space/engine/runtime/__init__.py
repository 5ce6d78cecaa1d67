"""What every part of the engine shares: the time, wait queues, effects, and the accounts of memory and work."""
