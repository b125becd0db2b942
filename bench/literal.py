"""Algorithm 1 on stock transformers and PEFT, with no shortcut: the speed baseline and the tests' oracle.

It takes nothing from s3t but decoded frames.
"""

import math
import re

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers.video_utils import VideoMetadata

PROBE = (
    "This is a short video of colored balls moving on a background. Some balls may be briefly hidden behind moving"
    " bars, and the camera may pan or zoom. List the colors of the balls you can see and how many there are."
    " Be concise (one short line)."
)
LANGUAGE_PROJECTIONS = r"model\.(text|language)_model\.layers\.\d+\.(self_attn\.[qkvo]|mlp\.(gate|up|down))_proj"


def stock_inputs(processor, clip, frames, question):
    """For a clip with a constant frame rate."""
    indices = np.linspace(0, clip.num_frames - 1, frames).round().astype(int).tolist()
    fps = clip.num_frames / clip.duration
    metadata = VideoMetadata(total_num_frames=clip.num_frames, fps=fps, duration=clip.duration, frames_indices=indices)
    messages = [{"role": "user", "content": [{"type": "video"}, {"type": "text", "text": question}]}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    videos = [clip.frames(indices)]
    if type(processor).__name__ == "SmolVLMProcessor":
        videos = [videos]
    return processor(text=[text], videos=videos, video_metadata=[metadata], do_sample_frames=False, return_tensors="pt")


def placed(inputs, model):
    return {key: value.to(model.device) if torch.is_tensor(value) else value for key, value in inputs.items()}


def generate(model, inputs, max_tokens, banned=None):
    options = {"do_sample": False, "repetition_penalty": 1.0, "suppress_tokens": banned or None}
    output = model.generate(**placed(inputs, model), max_new_tokens=max_tokens, **options)
    return output[0, inputs["input_ids"].shape[1] :]


def jsd(p_logits, q_logits):
    p = p_logits.float().softmax(-1)
    q = q_logits.float().softmax(-1)
    m = (p + q) / 2

    def kl(a):
        return (a * (a.clamp_min(1e-30).log2() - m.clamp_min(1e-30).log2())).sum(-1)

    return (kl(p) / 2 + kl(q) / 2).mean()


class LiteralTrainer:
    def __init__(
        self, model, make_inputs, *, targets=LANGUAGE_PROJECTIONS, rank=32, dropout=0.05, lr=1.5e-5, banned=None
    ):
        """`make_inputs(clip, frames, question)` gives the processor's output."""
        names = [name for name, _ in model.named_modules() if re.fullmatch(targets, name)]
        self.model = get_peft_model(
            model, LoraConfig(r=rank, lora_alpha=64, lora_dropout=dropout, target_modules=names)
        )
        self.make_inputs = make_inputs
        self.banned = banned
        self.beta = 0.05
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(self.parameters, lr=lr, weight_decay=0.01)

    def view(self, clip, frames):
        return placed(self.make_inputs(clip, frames, PROBE), self.model)

    def score(self, inputs, answer):
        ids = inputs["input_ids"]
        tails = {"input_ids": answer, "attention_mask": torch.ones_like(answer), "mm_token_type_ids": 0 * answer}
        whole = inputs | {key: torch.cat([inputs[key], tail[None]], 1) for key, tail in tails.items() if key in inputs}
        return self.model(**whole, use_cache=False).logits[0, ids.shape[1] - 1 : -1]

    def answer(self, inputs, max_tokens):
        self.model.eval()
        return generate(self.model, inputs, max_tokens, self.banned)

    def step(self, clip, student_frames=12, teacher_frames=24, max_tokens=48):
        sparse = self.view(clip, student_frames)
        dense = self.view(clip, teacher_frames)
        with torch.no_grad():
            answer = self.answer(sparse, max_tokens)
            self.model.eval()
            teacher = self.score(dense, answer)
            with self.model.disable_adapter():
                reference = self.score(sparse, answer)
        self.model.train()
        student = self.score(sparse, answer)
        d_pos = jsd(teacher, student)
        d_ref = jsd(reference, student)
        loss = d_pos + self.beta * d_ref

        self.optimizer.zero_grad()
        loss.backward()
        grad_norm = torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.optimizer.step()

        measures = {"d_pos": d_pos, "d_ref": d_ref, "loss": loss, "grad_norm": grad_norm}
        line = {"answer": answer.tolist(), "beta": self.beta} | {key: value.item() for key, value in measures.items()}

        # β is steered so that d_ref stays near 0.06.
        delta = (line["d_ref"] - 0.06) / 0.06
        self.beta = min(max(self.beta * math.exp(0.05 * min(max(delta, -3), 3)), 1e-3), 5)
        return line
