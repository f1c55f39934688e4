"""SQL that reads times, values, nested elements and the config's expressions from a source."""
