"""What several bundled jobs share: reading the kinds of file that they take."""
