"""SELECT statements: their columns, groups and aggregates."""
