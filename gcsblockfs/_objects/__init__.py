"""One version of an object in the cache, and the requests that bring its bytes."""
