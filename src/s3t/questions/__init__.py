"""A user's own questions: their files, their prompts, and reading the replies."""
