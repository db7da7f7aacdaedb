"""Random programs, and transcripts of their runs, for comparing another executor with CPython.

source = program(seed)
assert observe(source, "<random>", compiled) == observe(source, "<random>", lambda main: main)
"""

from .generator import program
from .transcript import observe

__all__ = ["observe", "program"]
