"""`python -m tilewright`."""

from tilewright._cli import main

main()
