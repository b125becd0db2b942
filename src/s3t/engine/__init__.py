"""Runs a video LLM for the methods, behind the `Backbone` protocol. `loading.load_engine` is the way in.

| To follow                                  | Read                                    |
|--------------------------------------------|-----------------------------------------|
| A request becoming an answer or logits     | `packed.py`                             |
| A view becoming a KV cache                 | `prefill.py`                            |
| Speculative decoding                       | `decoding.py`                           |
| One forward pass of the language model     | `passes.py`, then `block.py`            |
| Frames becoming features                   | `vision.py`                             |
| The adapter                                | `lora.py`, then `dropout.py`            |
| What a device does faster                  | `kernels.py`, then `cuda/` or `cpu/`    |
| A model whose blocks the engine can't run  | `general.py`                            |

The language model's tensors have no batch axis. Sequences are packed end to end, so hidden states are
tokens × hidden_size, and queries, keys and values are tokens × heads × head_dim.
"""
