"""A teacher whose privilege is decomposition. This is the project's own, and not the paper's.

The model counts in single frames (`reading`). Clips are spliced and reversed together with their counts (`views`), and
the answers to cumulative questions follow from those (`questions`).
"""
