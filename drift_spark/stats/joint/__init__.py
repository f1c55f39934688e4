"""Multivariate two-sample tests."""
