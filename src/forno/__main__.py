"""The entry point of `python -m forno`."""

from forno.cli import main

main()
