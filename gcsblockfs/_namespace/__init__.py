"""A tree of directories over GCS's flat names: stat, list, glob, copy, move and remove."""
