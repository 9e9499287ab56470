"""Parsers for the GPS data in videos and their sidecar files, one module per format."""
