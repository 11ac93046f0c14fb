"""Recurrent networks over nested sequences, without padding."""

import os.path

__version__ = "0.1.0"

# Python started in a checkout's root finds this folder first, where `layers` and `cli` are siblings.
if not os.path.isdir(os.path.join(__path__[0], "layers")):
    __path__.append(os.path.dirname(__path__[0]))
