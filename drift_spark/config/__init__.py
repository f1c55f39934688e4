"""The schema, loading and validation of a monitor's config."""
