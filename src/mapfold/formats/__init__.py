"""Where records come from and how they are written: a module for each format."""
