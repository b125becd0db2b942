"""A teacher whose privilege is decomposition. This is the project's own, and not the paper's.

The model counts in single frames (`reading`). Views are cut from those frames (`views`), and the answers to cumulative
questions follow from their counts (`questions`).
"""
