"""A work broker: shapes of several types are shared out among readers, and each colour sticks to one reader."""
