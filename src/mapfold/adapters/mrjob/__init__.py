"""mrjob: a runner that drives the real MRJob classes."""
