"""Select the features, and build a baseline from the reference."""
