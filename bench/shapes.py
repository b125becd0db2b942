"""Random-weight checkpoints of any shape, which need no download.

They use InternVL's classes. InternVL3.5-8B has the shape of the paper's model: Qwen3-8B, a 24-layer ViT of width
1024, and 256 tokens for a frame of 448 px.
"""

import json
from pathlib import Path

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

END = "<|im_end|>"
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SHAPES = {
    "tiny": {},
    "8b": {
        "language": {"num_hidden_layers": 36, "hidden_size": 4096, "intermediate_size": 12288, "head_dim": 128}
        | {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 151936, "initializer_range": 0.02}
        | {"max_position_embeddings": 40960},
        "vision": {"num_hidden_layers": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16},
        "side": 448,
        "patch": 14,
    },
}
# Common words as single tokens keep the prompts short.
WORDS = ["Frame from ", "video", " the ", " balls", "color", " may ", " and ", " seconds", "objects", "answer"]


def template(video, image):
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for c in m.content %}"
        f"{{% if c.type == 'video' %}}{video}{{% elif c.type == 'image' %}}{image}"
        "{% else %}{{ c.text }}{% endif %}"
        "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}{% endif %}"
    )


def tokenizer(specials, end=END, **named):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_tokens(WORDS)
    core.add_special_tokens(["<|im_start|>", "<|pad|>", end, *specials, *named.values()])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=end, pad_token="<|pad|>", extra_special_tokens=named
    )


def text(tokens, **more):
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {
        "vocab_size": len(tokens),
        "eos_token_id": tokens.eos_token_id,
        "bos_token_id": None,
        "pad_token_id": tokens.pad_token_id,
    }
    rest = {"num_key_value_heads": 1, "head_dim": 16, "max_position_embeddings": 8192, "initializer_range": 0.2}
    return shape | ids | rest | more


def internvl(language=None, vision=None, side=32, patch=8):
    named = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<IMG_CONTEXT>"}
    tokens = tokenizer([], video_token="<video>", **named)
    size = {"height": side, "width": side}
    images = hf.GotOcr2ImageProcessor(size=size)
    videos = hf.InternVLVideoProcessor(size=size)
    per_frame = (side // patch // 2) ** 2
    config = hf.InternVLConfig(
        text_config=text(tokens, model_type="qwen3", **(language or {})),
        vision_config=VISION | {"image_size": [side, side], "patch_size": [patch, patch]} | (vision or {}),
        image_token_id=tokens.context_image_token_id,
        image_seq_length=per_frame,
        tie_word_embeddings=False,
    )
    return config, hf.InternVLProcessor(images, tokens, videos, per_frame, template("<video>\n", "<IMG_CONTEXT>\n"))


def write_settings(shape, folder):
    """A checkpoint without its weights. `shape` is a name in SHAPES, or a JSON file like one of them."""
    sizes = SHAPES[shape] if shape in SHAPES else json.loads(Path(shape).read_text())
    config, processor = internvl(**sizes)
    config.save_pretrained(folder)
    processor.save_pretrained(folder)


def random_model(folder, device, dtype, four_bits=False):
    """The same weights in every process, made on the device: the 8B's would take minutes to go through a disk."""
    torch.manual_seed(0)
    config = hf.AutoConfig.from_pretrained(folder)
    with torch.device("meta" if four_bits else device):
        model = hf.AutoModelForImageTextToText.from_config(config, dtype=dtype)
    return quantized(model, device) if four_bits else model


def quantized(skeleton, device):
    """With the language blocks in NF4, as `quantize=4bit` loads them. The 16-bit weights are never all there."""
    import bitsandbytes as bnb

    blocks = skeleton.model.language_model.layers
    layers = {name: layer for name, layer in blocks.named_modules() if isinstance(layer, torch.nn.Linear)}
    for name in layers:
        blocks.set_submodule(name, torch.nn.Identity())
    model = skeleton.to_empty(device=device)
    model.init_weights()
    for name, layer in layers.items():
        weight = torch.empty_like(layer.weight, device=device).normal_(0, layer.in_features**-0.5)
        small = bnb.nn.Linear4bit(layer.in_features, layer.out_features, False, model.dtype, True, "nf4", device="meta")
        small.weight = bnb.nn.Params4bit(weight, False, quant_type="nf4", module=small).to(device)
        blocks.set_submodule(name, small)
    return model


def write_shape(shape, folder, device):
    """A whole checkpoint."""
    write_settings(shape, folder)
    random_model(folder, device, torch.bfloat16).save_pretrained(folder)
