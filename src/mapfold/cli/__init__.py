"""The `mapfold` command: a module for each subcommand."""
