"""How a router answers each kind of call. Importing a module registers its routes in `table.py`."""
