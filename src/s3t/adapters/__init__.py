"""Finished adapters: finding them, soups and export."""
