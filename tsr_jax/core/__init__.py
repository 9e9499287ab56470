"""Arrays and keys in, arrays out."""
