"""`rungway evaluate`: a saved model on new labelled rows."""
