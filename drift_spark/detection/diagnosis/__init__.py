"""The diagnosis of signals: their likely cause, the affected slice, and the message."""
