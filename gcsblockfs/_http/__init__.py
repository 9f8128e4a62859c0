"""HTTP/1.1, connections, hedging and retries."""
