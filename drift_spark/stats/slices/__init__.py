"""The search for the slice of a window that contains its bad rows."""
