"""VSTAT's partial credit on numbers, which both scoring and StateGen's balancing need."""

# The official scorer's values, rounding errors included: an error of exactly 20% fails its own tolerance.
TOLERANCES = (
    *(0.5, 0.44999999999999996, 0.4, 0.35, 0.30000000000000004),
    *(0.25, 0.19999999999999996, 0.15000000000000002, 0.10000000000000009, 0.050000000000000044),
)


def mean_relative_accuracy(prediction: float, target: float) -> float:
    if target == 0:
        return float(prediction == 0)
    error = abs(prediction - target) / abs(target)
    return sum(error <= tolerance for tolerance in TOLERANCES) / len(TOLERANCES)
