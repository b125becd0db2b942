"""A teacher whose privilege is decomposition. This is the project's own, and not the paper's.

The model reads single frames (`reading`), and the readings are smoothed into a ledger (`entries`). The answers to
cumulative questions follow from it (`questions`), while other questions keep theirs (`anchors`). Videos and questions
go through the model once (`course`), and its last block learns from them (`lesson`).
"""
