"""`python -m rgm.cli`."""

from rgm.cli import main

main(prog_name="rgm")
