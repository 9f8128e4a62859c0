"""Import paths that stored pickles name."""
