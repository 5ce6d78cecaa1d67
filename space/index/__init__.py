"""Containers of seqs (entries' sequence numbers). They work on batches, never stall to grow, and know no queries."""
