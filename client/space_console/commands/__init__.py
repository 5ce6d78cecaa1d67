"""The subcommands of `space`, but for those in `transfer` and `dashboard`. `main.COMMANDS` lists them all."""
