"""Handing entries out: choosing what a take gets, and subscriptions, watches and collections."""
