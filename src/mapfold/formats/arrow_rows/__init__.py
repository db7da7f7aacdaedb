"""The rows of Arrow batches, lent from their buffers."""
