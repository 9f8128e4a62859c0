"""One object version read through the cache: metadata, joined ranges and read-ahead."""
