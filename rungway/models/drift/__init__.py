"""`rungway drift`: whether new texts are still like those that a model learnt from. It needs no labels."""
