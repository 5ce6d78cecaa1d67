"""`python -m space_console` is the `space` command."""

from space_console.main import main

if __name__ == "__main__":
    main(prog_name="space")
