"""`rungway drift`: whether new texts are still like those that a model learned from. It needs no labels."""
