"""Answering into records, and statistics and diagnostics from records."""
