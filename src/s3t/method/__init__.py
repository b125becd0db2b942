"""The paper's ideas: one step (`step.py`), and the parts that an ablation swaps."""
