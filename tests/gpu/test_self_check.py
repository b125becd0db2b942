"""The self-check, in the card's 16-bit dtype: it passes sound code, and catches each planted fault."""

from dataclasses import replace

import pytest
import torch
from twin import Case

from s3t.backbones.base import Role
from s3t.engine.cuda import attention, graphs
from s3t.engine.cuda.kernels import FastKernels
from s3t.engine.decoding import Decoder
from s3t.engine.dropout import DropoutMask
from s3t.engine.kernels import Kernels

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def engine(checkpoint, clips):
    return Case("internvl", checkpoint("internvl")).trainer(clips, {"dtype": "auto", "lora.dropout": 0.05}).model


def passes_the_check(engine, work, role):
    kernels = FastKernels(engine.family)
    with torch.set_grad_enabled(role is Role.STUDENT):
        return getattr(kernels, work)(engine.language, engine.lora(role, 1)) is kernels


def needs_the_causal_kernels():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card has no FlashAttention, so the faulty code never runs")


def video_attention_is_not_causal(monkeypatch):
    needs_the_causal_kernels()
    attend = attention.scaled_dot_product_attention
    monkeypatch.setattr(
        attention,
        "scaled_dot_product_attention",
        lambda *args, **kwargs: attend(*args, **kwargs | {"is_causal": False}),
    )


def a_text_sees_its_future(monkeypatch):
    needs_the_causal_kernels()
    monkeypatch.setattr(attention, "causal_lower_right", lambda *_: None)


def only_the_long_videos_kernel_is_wrong(monkeypatch):
    def attend(queries, keys, values, scale, mask):
        return Kernels().attend(queries, keys, values, scale * (1.5 if len(queries) > 2000 else 1), mask)

    monkeypatch.setattr(attention, "attend", attend)


def the_keys_gradient_is_lost(monkeypatch):
    attend = attention.attend
    monkeypatch.setattr(attention, "attend", lambda queries, keys, *rest: attend(queries, keys.detach(), *rest))


def joined_layers_share_one_mask(monkeypatch):
    at = DropoutMask.at

    def first_for_all(self, *arguments):
        offsets = self.offsets_on_device
        return at(replace(self, offsets_on_device=offsets[:1] * len(offsets)), *arguments)

    monkeypatch.setattr(DropoutMask, "at", first_for_all)


def the_graph_reads_stale_rope_tables(monkeypatch):
    load = Decoder.load
    kept_alive = []

    def load_elsewhere(decoder, *arguments):
        if isinstance(decoder, graphs.GraphDecoder):
            kept_alive.append(decoder.rope_tables)
            decoder.rope_tables = {}
        load(decoder, *arguments)

    monkeypatch.setattr(Decoder, "load", load_elsewhere)


def the_graph_reads_a_stale_adapter(monkeypatch):
    decoder = graphs.GraphDecoders.decoder
    first = []

    def with_the_first_lora(self, lora, rows):
        first.append(lora)
        return decoder(self, first[0], rows)

    monkeypatch.setattr(graphs.GraphDecoders, "decoder", with_the_first_lora)


def the_decoder_ignores_dropout(monkeypatch):
    monkeypatch.setattr(graphs, "FewRowsDelta", lambda a, b, mask: graphs.LoraDelta(a, b))


@pytest.mark.parametrize(
    ("plant", "work", "role"),
    [
        (video_attention_is_not_causal, "for_passes", Role.TEACHER),
        (video_attention_is_not_causal, "for_passes", Role.STUDENT),
        (a_text_sees_its_future, "for_passes", Role.TEACHER),
        (only_the_long_videos_kernel_is_wrong, "for_passes", Role.REFERENCE),
        (the_keys_gradient_is_lost, "for_passes", Role.STUDENT),
        (joined_layers_share_one_mask, "for_passes", Role.STUDENT),
        (the_graph_reads_stale_rope_tables, "for_decoding", Role.STUDENT),
        (the_graph_reads_a_stale_adapter, "for_decoding", Role.TEACHER),
        (the_decoder_ignores_dropout, "for_decoding", Role.STUDENT),
    ],
)
def test_a_planted_fault_is_caught(plant, work, role, engine, monkeypatch, caplog):
    plant(monkeypatch)
    assert not passes_the_check(engine, work, role)
    assert "off the plain path's, where rounding explains" in caplog.text


@pytest.mark.parametrize("work", ["for_passes", "for_decoding"])
@pytest.mark.parametrize("role", Role, ids=lambda role: role.name)
def test_sound_code_passes(work, role, engine, caplog):
    assert passes_the_check(engine, work, role), caplog.text


@pytest.mark.one_card
@pytest.mark.parametrize("family", ["qwen3_5", "gemma4", "qwen3_vl_moe", "molmo2", "llava_onevision2"])
def test_other_kinds_of_block_pass_and_train(family, checkpoint, clips, caplog):
    settings = {"dtype": "auto", "lora.dropout": 0.05, "lora.vision": True, "max_answer_tokens": 3}
    trainer = Case(family, checkpoint(family)).trainer(clips, settings)
    assert trainer.step()["grad_norm"] > 0
    assert (trainer.model.kernels.has_failed, "graph" in caplog.text) == (False, False), caplog.text
