"""Computes the descriptors of free text and embeddings."""
