"""The Prefect servers that Rungway starts: for one command, and for `rungway serve`."""
