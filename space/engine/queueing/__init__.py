"""Entries as jobs: their lifecycle, choosing what a take gets, subscriptions, watches and collections."""
