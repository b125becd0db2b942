"""Question sheets, lists of clips and files of replies: `reading` makes rows, and `roles` says what they mean."""
