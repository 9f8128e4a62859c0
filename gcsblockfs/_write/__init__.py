"""Writing one object."""
