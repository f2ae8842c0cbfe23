"""The money rules: reserve, rent, watch, download, tear down and reap, the same for every provider."""
