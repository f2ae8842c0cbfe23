"""One module for each format, which reads it and writes it."""
