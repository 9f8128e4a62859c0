"""What users hold: the fsspec filesystems, their files and the status-coded API."""
