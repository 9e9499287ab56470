"""Images, video, tables, atomic writes and the cache."""
