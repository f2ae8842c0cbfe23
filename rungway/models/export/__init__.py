"""Writes a saved model as a folder that needs neither Rungway nor the Hugging Face Hub."""
