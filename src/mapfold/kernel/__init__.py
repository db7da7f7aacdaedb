"""The compiled per-record path, and the Python rules that it calls for uncommon cases."""
