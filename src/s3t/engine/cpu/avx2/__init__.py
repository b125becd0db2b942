"""Faster linear layers for a CPU whose best instructions are AVX2."""
