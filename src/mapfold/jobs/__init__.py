"""The bundled jobs. Each is an ordinary job file, and so also an example."""
