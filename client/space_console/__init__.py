"""The `space` command and its dashboard."""
