"""The block store and its public face. Knows nothing of fsspec, HTTP or GCS."""
