"""The compiled part of cubes: the four methods that materialize cells, and the measures that they share."""
