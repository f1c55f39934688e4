"""Column names, feature selections, descriptors and text formats."""
