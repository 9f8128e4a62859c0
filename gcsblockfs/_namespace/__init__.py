"""Stat, list, glob, copy, move and remove, over the catalog and the API."""
