"""Opening users' tables and files, and reading their columns as times, numbers and categories."""
