"""Types and their entries: the catalog, one table for each type, and the rules that govern it."""
