"""The options of Rungway, and the files and flags that set them."""
