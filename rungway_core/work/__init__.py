"""The kinds of run. Each one drafts itself, makes its jobs, finishes them and gives its results."""
