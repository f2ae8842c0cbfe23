"""The HTML pages of a run and of the project, made from the runs' folders and the books alone."""
