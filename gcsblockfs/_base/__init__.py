"""Status codes, settings and small tools. Imports only the standard library."""
