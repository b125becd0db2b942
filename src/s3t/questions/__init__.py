"""A user's own questions: their sheets, their prompts, and reading the replies."""
