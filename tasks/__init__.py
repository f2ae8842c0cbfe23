"""The steps of the flow, one module each, and what they share."""
