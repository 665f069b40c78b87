"""The typed value codec. `graph` is the format, `kinds` and `instances` are what it can hold."""
