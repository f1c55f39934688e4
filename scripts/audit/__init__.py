"""An audit of every alert's message, slice and chart against the source rows."""
