"""Runs jobs that were written for mrjob or Hadoop Streaming, by translating them to ordinary plans."""
