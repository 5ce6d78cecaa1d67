"""The server: listeners that clients connect to, the driver that runs a space behind them, and their launchers."""
