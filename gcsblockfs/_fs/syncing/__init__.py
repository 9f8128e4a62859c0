"""Copying trees between the disk and GCS, past the files that fail: `sync`, `cp` and `mv`."""
