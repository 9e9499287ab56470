"""Rendered signs and plates with labelled text, which train the text reader."""
