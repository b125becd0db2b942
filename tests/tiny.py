"""Tiny random-weight checkpoints of each family's real model and processor classes.

`python -m tests.tiny FOLDER` writes the SmolVLM one.
"""

import sys
import zlib
from pathlib import Path

import torch
import transformers as hf

from bench.shapes import VISION, internvl, template, text, tokenizer
from s3t.backbones.models.cambrian import CambrianQwenConfig, CambrianQwenForCausalLM
from s3t.backbones.models.llava_onevision2 import LlavaOnevision2Config, LlavaOnevision2ForConditionalGeneration

QWEN_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
QWEN_TEMPLATE = template("<|vision_start|><|video_pad|><|vision_end|>", "<|vision_start|><|image_pad|><|vision_end|>")
TILINGS = [[32, 32], [32, 64], [64, 32], [64, 64]]
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
ENDS = {"start": "begin", "end": "end"}
GEMMA_LAYERS = ["sliding_attention", "full_attention"]
GEMMA_VISION = VISION | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 64}
LARGE_GEMMA = {"layer_types": GEMMA_LAYERS, "use_bidirectional_attention": "vision", "attention_k_eq_v": True}
LARGE_GEMMA |= {"num_key_value_heads": 2, "num_global_key_value_heads": 1}


def qwen_ids(tokens):
    names = ("vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id")
    return dict(zip(names, tokens.convert_tokens_to_ids(QWEN_TOKENS), strict=True))


def smolvlm(vision_shape=None, **text_shape):
    tokens = tokenizer(["<fake_token_around_image>", "<image>", "<global-img>", "<video>"], "<end_of_utterance>")
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    processor = hf.SmolVLMProcessor(
        hf.SmolVLMImageProcessor(**sizes), tokens, hf.SmolVLMVideoProcessor(**sizes), 4, template("<video>", "<image>")
    )
    config = hf.SmolVLMConfig(
        text_config=text(tokens, model_type="llama", **text_shape),
        vision_config=VISION | {"image_size": 32, "patch_size": 8} | (vision_shape or {}),
        scale_factor=2,
        image_token_id=tokens.convert_tokens_to_ids("<image>"),
        pad_token_id=tokens.pad_token_id,
    )
    return config, processor


def llava_onevision():
    tokens = tokenizer(["<image>", "<video>"])
    size = {"height": 32, "width": 32}
    processor = hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(size=size, image_grid_pinpoints=TILINGS),
        tokens,
        hf.LlavaOnevisionVideoProcessor(size=size),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=template("<video>\n", "<image>\n"),
    )
    config = hf.LlavaOnevisionConfig(
        text_config=text(tokens, model_type="qwen2"),
        vision_config=VISION
        | {"model_type": "siglip_vision_model", "image_size": 32, "patch_size": 8, "vision_use_head": False},
        image_grid_pinpoints=TILINGS,
        image_token_index=tokens.convert_tokens_to_ids("<image>"),
        video_token_index=tokens.convert_tokens_to_ids("<video>"),
    )
    return config, processor


def qwen(config_class, processor_class, video_processor, language=None, **vision):
    tokens = tokenizer(QWEN_TOKENS)
    images = hf.Qwen2VLImageProcessor(patch_size=video_processor.patch_size)
    processor = processor_class(images, tokens, video_processor, chat_template=QWEN_TEMPLATE)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    vision |= {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
    language = text(tokens, **{"rope_parameters": rope} | (language or {}))
    return config_class(text_config=language, vision_config=vision, **qwen_ids(tokens)), processor


def qwen2_5_vl():
    video = hf.Qwen2VLVideoProcessor(size={"shortest_edge": 784, "longest_edge": 56 * 56})
    return qwen(hf.Qwen2_5_VLConfig, hf.Qwen2_5_VLProcessor, video, fullatt_block_indexes=[1])


def qwen3_vl(config_class=hf.Qwen3VLConfig, language=None):
    video = hf.Qwen3VLVideoProcessor(size={"shortest_edge": 4096, "longest_edge": 64 * 64 * 64})
    vision = {"num_position_embeddings": 16, "deepstack_visual_indexes": [0]}
    return qwen(config_class, hf.Qwen3VLProcessor, video, language, **vision)


def qwen3_vl_moe():
    return qwen3_vl(hf.Qwen3VLMoeConfig, EXPERTS | {"mlp_only_layers": [1]})


def qwen3_5(config_class=hf.Qwen3_5Config, kinds=("linear", "linear", "full"), **more):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "partial_rotary_factor": 0.5}
    layers = {"num_hidden_layers": len(kinds), "layer_types": [f"{kind}_attention" for kind in kinds]}
    heads = {"num_key_heads": 2, "num_value_heads": 4, "key_head_dim": 8, "value_head_dim": 6}
    heads = {f"linear_{key}": value for key, value in heads.items()}
    return qwen3_vl(config_class, layers | heads | {"rope_parameters": rope} | more)


def qwen3_5_moe():
    return qwen3_5(hf.Qwen3_5MoeConfig, ("full", "linear"), **EXPERTS, shared_expert_intermediate_size=24)


def glm4v(config_class=hf.Glm4vConfig, processor_class=hf.Glm4vProcessor, videos=hf.Glm4vVideoProcessor, **more):
    marks = {"image": "<|image|>", "video": "<|video|>"}
    marks |= {f"{kind}_{end}": f"<|{word}_of_{kind}|>" for kind in marks for end, word in ENDS.items()}
    tokens = tokenizer(list(marks.values()))
    size = {"shortest_edge": 784, "longest_edge": 64 * 64 * 64}
    chat = template("<|begin_of_video|><|video|><|end_of_video|>", "<|begin_of_image|><|image|><|end_of_image|>")
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "partial_rotary_factor": 0.5}
    config = config_class(
        text_config=text(tokens, rope_parameters=rope, **more),
        vision_config={"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
        | {"image_size": 56},
        **{f"{name}_token_id": tokens.convert_tokens_to_ids(mark) for name, mark in marks.items()},
    )
    return config, processor_class(hf.Glm4vImageProcessor(), tokens, videos(size=size), chat_template=chat)


def glm4v_moe():
    return glm4v(hf.Glm4vMoeConfig, moe_intermediate_size=16, n_routed_experts=4, num_experts_per_tok=2)


def glm46v():
    return glm4v(hf.Glm46VConfig, hf.Glm46VProcessor, hf.Glm46VVideoProcessor)


def glmga():
    return glm4v(hf.GlmgaConfig, hf.Glm46VProcessor, hf.GlmgaVideoProcessor)


def gemma(prefix, language, vision):
    """A frame of the test clips has 64 tokens, which is more than the window."""
    named = {f"{name}_token": f"<|{name}|>" for name in ("image", "boi", "eoi", "audio", "boa", "eoa")}
    tokens = tokenizer(["<|video|>"], **named)
    patches = {"patch_size": 4, "pooling_kernel_size": 2 if vision else 1}
    audio, images, videos, processor, config = (
        getattr(hf, prefix + part)
        for part in ("AudioFeatureExtractor", "ImageProcessor", "VideoProcessor", "Processor", "Config")
    )
    shape = {"sliding_window": 40, "global_head_dim": 32, "final_logit_softcapping": 5.0}
    unified = {"mm_embed_dim": 32, "output_proj_dims": 32}
    model_config = config(
        text_config=text(tokens, num_hidden_layers=len(language["layer_types"]), **shape | language),
        vision_config=patches | (vision or unified),
        **{f"{name}_token_id": tokens.convert_tokens_to_ids(f"<|{name}|>") for name in ("image", "video", "audio")},
    )
    return model_config, processor(
        audio(), images(**patches), tokens, videos(**patches), template("<|video|>", "<|image|>")
    )


def gemma4():
    """As the small ones are: an input for each layer, and later layers that borrow keys."""
    language = {"layer_types": GEMMA_LAYERS * 2, "num_kv_shared_layers": 2, "use_double_wide_mlp": True}
    language |= {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 300, "tie_word_embeddings": True}
    return gemma("Gemma4", language, GEMMA_VISION | {"use_clipped_linears": True})


def gemma4_moe():
    """As the large ones are: frames that see both ways, keys that serve as values, and experts."""
    experts = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16}
    return gemma("Gemma4", LARGE_GEMMA | experts | {"hidden_size_per_layer_input": 0}, GEMMA_VISION)


def gemma4_unified():
    return gemma("Gemma4Unified", LARGE_GEMMA | {"layer_types": GEMMA_LAYERS[::-1] + GEMMA_LAYERS[1:]}, None)


def molmo2(**text_shape):
    visual = [
        "<im_patch>",
        "<im_col>",
        "<im_start>",
        "<low_res_im_start>",
        "<frame_start>",
        "<im_end>",
        "<frame_end>",
        "<im_low>",
    ]
    tokens = tokenizer([*visual, "<|image|>", "<|video|>"])
    size = {"height": 56, "width": 56}
    videos = hf.Molmo2VideoProcessor(size=size, pooling_size=[2, 2])
    processor = hf.Molmo2Processor(
        hf.Molmo2ImageProcessor(size=size, overlap_margins=[1, 1]), videos, tokens, template("<|video|>", "<|image|>")
    )
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
    config = hf.Molmo2Config(
        text_config=text(tokens, vocab_size=len(tokens) - 10, additional_vocab_size=10, **text_shape),
        vision_config=VISION | heads | {"image_size": [56, 56], "num_position_embeddings": 16},
        adapter_config=heads
        | {"hidden_size": 32, "intermediate_size": 32, "text_hidden_size": 32, "vision_feature_layer": [1, 0]},
        image_patch_id=tokens.convert_tokens_to_ids("<im_patch>"),
    )
    return config, processor


def llava_next_video():
    """No family is written for it, so it takes the general path."""
    tokens = tokenizer(["<image>", "<video>"])
    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    processor = hf.LlavaNextVideoProcessor(
        video_processor=hf.LlavaNextVideoVideoProcessor(**sizes),
        image_processor=hf.LlavaNextImageProcessor(**sizes, image_grid_pinpoints=TILINGS),
        tokenizer=tokens,
        chat_template=template("<video>\n", "<image>\n"),
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
    )
    config = hf.LlavaNextVideoConfig(
        text_config=text(tokens, model_type="llama"),
        vision_config=VISION | {"model_type": "clip_vision_model", "image_size": 32, "patch_size": 8},
        image_grid_pinpoints=TILINGS,
        image_token_index=tokens.convert_tokens_to_ids("<image>"),
        video_token_index=tokens.convert_tokens_to_ids("<video>"),
    )
    return config, processor


def onevision2_files(folder):
    tokens = tokenizer(QWEN_TOKENS)
    tokens.chat_template = QWEN_TEMPLATE
    tokens.save_pretrained(folder)
    hf.Qwen2VLImageProcessor(patch_size=14, merge_size=2, temporal_patch_size=1).save_pretrained(folder)
    return tokens


def llava_onevision2(folder):
    """Its config names code, as the published one does, but the code isn't there."""
    tokens = onevision2_files(folder)
    vision = VISION | {"hidden_size": 64, "out_hidden_size": 32, "spatial_merge_size": 2}
    code = {"AutoConfig": "configuration_llava_onevision2.LlavaOnevision2Config"}
    config = LlavaOnevision2Config(text_config=text(tokens), vision_config=vision, auto_map=code, **qwen_ids(tokens))
    return LlavaOnevision2ForConditionalGeneration(config), tokens


def llava_onevision2_remote(folder):
    from standin.modeling_standin import StandIn, StandInConfig

    tokens = onevision2_files(folder)
    StandInConfig.register_for_auto_class()
    StandIn.register_for_auto_class("AutoModelForImageTextToText")
    return StandIn(StandInConfig(text_config=text(tokens), **qwen_ids(tokens))), tokens


def cambrian_qwen(folder, side=48, patch=8):
    tokens = tokenizer([])
    tokens.save_pretrained(folder)
    tower = VISION | {"num_hidden_layers": 3, "image_size": side, "patch_size": patch}
    options = {"mm_vision_tower_aux_list": ["google/siglip2-so400m-patch14-384"], "mm_projector_type": "mlp2x_gelu"}
    config = CambrianQwenConfig(**text(tokens), **options, tower_shape=tower, miv_token_len=16)
    return CambrianQwenForCausalLM(config), tokens


def named(*builders):
    return {builder.__name__: builder for builder in builders}


# A builder returns a config and a processor. A writer, for our own model classes, saves those itself and returns a
# model and a tokenizer. The weights of `BUILDERS` must stay as they are, since stored curves depend on them.
BUILDERS = named(smolvlm, llava_onevision, qwen2_5_vl, qwen3_vl, internvl, molmo2, llava_next_video)
SEEDED_BY_NAME = named(qwen3_vl_moe, qwen3_5, qwen3_5_moe, gemma4, gemma4_moe, gemma4_unified)
SEEDED_BY_NAME |= named(glm4v, glm4v_moe, glm46v, glmga, llava_onevision2, cambrian_qwen)
WRITERS = named(llava_onevision2, llava_onevision2_remote, cambrian_qwen)
FAMILIES = [*BUILDERS, "qwen3_5", "gemma4", "glm4v", "llava_onevision2", "cambrian_qwen"]
VARIANTS = [name for name in SEEDED_BY_NAME | WRITERS if name not in FAMILIES]
"""These differ from one of the families only in their blocks or their classes."""


@torch.no_grad()
def fill(model, seed):
    """Each weight depends on its name alone. Norms and scales are moved too, so that none can stand for another."""
    for name, weight in model.state_dict().items():
        noise = torch.randn(weight.shape, generator=torch.Generator().manual_seed(seed + zlib.crc32(name.encode())))
        if weight.ndim > 1:
            weight.copy_(1.2 * weight[0].numel() ** -0.5 * noise)
        else:
            weight.copy_(0.2 * noise + weight * weight.eq(weight.round()))


def write(family, folder, seed=0, **options):
    torch.manual_seed(seed)
    if family in WRITERS:
        model, tokens = WRITERS[family](folder, **options)
    else:
        config, processor = (BUILDERS | SEEDED_BY_NAME)[family](**options)
        processor.save_pretrained(folder)
        model = hf.AutoModelForImageTextToText.from_config(config)
        tokens = processor.tokenizer
    with torch.no_grad():  # large weights, so that the pictures change the answers
        for parameter in model.parameters():
            if parameter.ndim > 1:
                parameter.normal_(0, 1.2 * parameter[0].numel() ** -0.5)
    if family in SEEDED_BY_NAME:
        fill(model, seed)
    # Checkpoints switch these on, and greedy decoding must not inherit them.
    model.generation_config = hf.GenerationConfig(
        eos_token_id=tokens.eos_token_id, pad_token_id=tokens.pad_token_id, do_sample=True, repetition_penalty=1.5
    )
    model.save_pretrained(folder)
    return Path(folder)


if __name__ == "__main__":
    write("smolvlm", sys.argv[1])
