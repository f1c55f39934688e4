"""Decides which values are private, and replaces them with digests."""
