"""The money rules: reserve, rent, watch, pull, tear down and reap, the same for every provider."""
