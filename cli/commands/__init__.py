"""The commands, one a file. To add `rgm NAME`, define `NAME` in NAME.py here, and list it in `rgm.cli.COMMANDS`.

A command imports the library inside its function, so that `--help` loads neither NumPy nor numba.
"""
