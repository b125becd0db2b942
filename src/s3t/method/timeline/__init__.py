"""The timeline method: the model learns from its own readings to write a row for each frame, and then to answer."""
