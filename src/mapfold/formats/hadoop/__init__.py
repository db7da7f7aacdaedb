"""Hadoop's SequenceFile and MapFile."""
