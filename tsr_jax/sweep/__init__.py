"""Variations of a recipe over several seeds: `plan` reads the file, `runner` trains it."""
