"""The timeline of a state: reading it in single frames, and turning the readings into segments."""
