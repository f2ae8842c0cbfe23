"""Buys labels from a language model, under the caps and in the ledger."""
