"""Optional tuning for CPUs. Each piece computes what PyTorch's does, and steps aside where it can't run."""
