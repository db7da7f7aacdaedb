from places import hdfs, inline, place  # noqa: F401
