"""The HTML report: one self-contained file, built only from the store's tables."""
