"""Hadoop Streaming: its arguments, its tasks and the Java classes that have an equivalent here."""
