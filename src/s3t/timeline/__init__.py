"""What the recipe `timeline` and its judge share: labels from the base model, questions about them, and traces."""
