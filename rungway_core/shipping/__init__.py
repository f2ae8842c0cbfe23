"""The shipped model: which encoder, which blend, and the evidence for both. All of it runs on the controller."""
