"""The `cache_dir` tier, which the processes of one host share."""
