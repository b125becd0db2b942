"""Floating-point operations, from a model's shape. `python -m bench.flops` prints the 8B's.

They are the model's own, as in model FLOPs utilisation: padding and recomputing add none, and nothing is taken off
for the last block, whose output for the video s3t never computes.
"""

from bench.shapes import SHAPES, internvl

RANK = 32
VISITS = 10
# Of a step's 12 + 24 frames, the literal algorithm encodes the student's three times. s3t encodes each distinct one.
LITERAL_FRAMES = 3 * 12 + 24
DISTINCT_FRAMES = 34


class Flops:
    def __init__(self, config):
        text = config.get_text_config()
        layers = text.num_hidden_layers
        query_size = text.num_attention_heads * text.head_dim
        kv_size = text.num_key_value_heads * text.head_dim
        # Each projection has hidden_size on one side. These are the other sides of q, o, k, v, gate, up and down.
        other_sides = 2 * [query_size] + 2 * [kv_size] + 3 * [text.intermediate_size]

        # For one token
        self.base = 2 * layers * sum(text.hidden_size * side for side in other_sides)
        self.lora = 2 * layers * RANK * sum(text.hidden_size + side for side in other_sides)
        self.logits = 2 * text.hidden_size * text.vocab_size
        self.weights = (self.base + self.logits) // 2
        """Those that decoding a token reads."""
        self.attention = 2 * layers * query_size
        """Times the square of a causal sequence's length."""
        self.frame = frame_flops(config.vision_config)

    def forward(self, end, start=0, adapter=True):
        """For the tokens from `start` to `end` of a sequence."""
        per_token = self.base + self.lora if adapter else self.base
        return (end - start) * per_token + self.attention * (end**2 - start**2)

    def backward(self, end):
        return end * (self.base + 2 * self.lora) + 2.5 * self.attention * end**2

    def step(self, sparse, dense, question, answer):
        """From the tokens in the two whole prompts, in the question and in the answer."""
        student = sparse + answer
        teacher = dense + answer
        video = sparse - question
        student_and_teacher = self.forward(student) + self.backward(student) + self.forward(teacher)
        decoding = self.forward(student)
        reference = self.forward(student, adapter=False)
        literal_logits = (answer + 3 * student + teacher) * self.logits
        return {
            "literal": LITERAL_FRAMES * self.frame + student_and_teacher + decoding + reference + literal_logits,
            "student_and_teacher": student_and_teacher + 4 * answer * self.logits,
            "reference_text": self.forward(student, video, adapter=False),
            "reference_video": self.forward(video, adapter=False),
            "encoding": DISTINCT_FRAMES * self.frame,
        }

    def video(self, frames, tokens):
        """Encoding it, and reading it and its questions with the adapter."""
        return frames * self.frame + self.forward(tokens)


def frame_flops(vision):
    def side(size):
        return size if isinstance(size, int) else size[0]

    patches = (side(vision.image_size) // side(vision.patch_size)) ** 2
    projections = 8 * vision.hidden_size**2
    mlp = 4 * vision.hidden_size * vision.intermediate_size
    attention = 4 * patches * vision.hidden_size
    return vision.num_hidden_layers * patches * (projections + mlp + attention)


if __name__ == "__main__":
    counts = Flops(internvl(**SHAPES["8b"])[0])
    step = counts.step(sparse=12 * 264 + 75, dense=24 * 264 + 75, question=60, answer=48)
    for name, flops in (step | {"a video at 64 frames": counts.video(64, 64 * 264 + 150)}).items():
        print(f"{flops / 1e12:6.1f} TFLOP  {name}")
