"""A partition's handlers for the commands that routers send."""
