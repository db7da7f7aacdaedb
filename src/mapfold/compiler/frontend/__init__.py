"""Turns a function's syntax tree into instructions.

The modules that write code call each other, as the grammar does, and so import one another only as modules.
"""
