"""Question files, lists of clips and files of replies. Every field of one gets a role, or is reported or refused.

`reading`, `workbooks` and `nesting` make flat rows, `roles` says what their columns mean, `doubts` finds the unused
columns that could change a result, and `table` puts these together.
"""
