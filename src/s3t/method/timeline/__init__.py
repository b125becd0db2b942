"""The student of timelines: it learns from the base's own readings to write a row for each frame, and then answer."""
