"""The timeline of a state in footage: a teacher labels a few frames, and a student labels all the others."""
