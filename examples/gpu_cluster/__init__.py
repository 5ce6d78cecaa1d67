"""Schedules a GPU cluster's job queue: each kind of node takes the most urgent task that fits it."""
