"""From a call's query to its matches, at a cost that follows the answer."""
