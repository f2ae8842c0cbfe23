"""The command line. Modules here import lazily, so that `--help` stays instant."""
