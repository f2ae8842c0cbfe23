"""Sheets: tables of labels that are laid over the user's data, which itself is never changed."""
