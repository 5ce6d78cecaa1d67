"""Containers of seqs. They work on whole batches, never stall to grow, and know nothing of queries or rows' meaning."""
