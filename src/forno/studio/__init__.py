"""The studio: a web page, and the HTTP API behind it."""
