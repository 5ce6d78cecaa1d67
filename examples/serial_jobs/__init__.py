"""Jobs with one key run in order, while different keys run in parallel."""
