"""One engine and one journal: commit, recover, checkpoint and back up."""
