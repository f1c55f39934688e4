"""Builds messages from incident events, and sends them to channels."""
