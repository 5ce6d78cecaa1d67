"""Mutations that are all or nothing: writes, edits, transactions and bulk changes."""
