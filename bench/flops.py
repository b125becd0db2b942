"""Floating-point operations in a step, from a model's shape. `python -m bench.flops` estimates the 8B's ratios."""

from bench.shapes import SHAPES, internvl

RANK, VISITS = 32, 10


def step_flops(config, sparse, dense, question, answer):
    """From the tokens in the two whole prompts, in the question and in the answer."""
    text, vision = config.get_text_config(), config.vision_config
    width, inner, layers = text.hidden_size, text.intermediate_size, text.num_hidden_layers
    heads, kv = text.num_attention_heads * text.head_dim, text.num_key_value_heads * text.head_dim
    shapes = [(width, heads)] * 2 + [(width, kv)] * 2 + [(width, inner)] * 3
    base, lora = 2 * layers * sum(a * b for a, b in shapes), 2 * layers * RANK * sum(a + b for a, b in shapes)
    logits = 2 * width * text.vocab_size

    def forward(end, start=0, adapter=True):
        return (end - start) * (base + adapter * lora) + 2 * layers * heads * (end**2 - start**2)

    def backward(end):
        return end * (base + 2 * lora) + 5 * layers * heads * end**2

    side, patch = (each if isinstance(each, int) else each[0] for each in (vision.image_size, vision.patch_size))
    patches, size = (side // patch) ** 2, vision.hidden_size
    frame = (
        vision.num_hidden_layers * patches * (8 * size**2 + 4 * size * vision.intermediate_size + 4 * patches * size)
    )

    student, teacher, video = sparse + answer, dense + answer, sparse - question
    trained = forward(student) + backward(student) + forward(teacher)
    literal = 60 * frame + trained + forward(student) + forward(student, adapter=False)
    literal += (answer + 3 * student + teacher) * logits
    warm = trained + forward(student, video) + forward(student, video, adapter=False) + 5 * answer * logits
    return {"literal": literal, "warm": warm, "reference_prefix": forward(video, adapter=False), "encoding": 34 * frame}


if __name__ == "__main__":
    flops = step_flops(internvl(**SHAPES["8b"])[0], sparse=12 * 264 + 75, dense=24 * 264 + 75, question=60, answer=48)
    warm = flops["warm"] + flops["reference_prefix"]  # too large to be worth storing
    print(f"Estimates for the 8B, from a FLOP count: a literal step is {flops['literal'] / 1e12:.0f} TFLOP,", end=" ")
    print(f"a warm one {warm / 1e12:.0f} TFLOP ({flops['literal'] / warm:.2f}×),", end=" ")
    print(f"and a whole run {flops['literal'] / (warm + flops['encoding'] / VISITS):.2f}× less.")
