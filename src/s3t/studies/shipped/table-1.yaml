title: "Table 1: S³T on VSTAT"
models: [lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct]
notes: ["The paper found no clear gain on ten other models. For one of those, its figures are from Table A14."]
axes: [count, location, attribute, atomic, sequence, set, dictionary]
paper_base:
  lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct: 34.74
  OpenGVLab/InternVL3_5-14B-HF: 31.97
  Qwen/Qwen3-VL-8B-Instruct: 34.11
  OpenGVLab/InternVL3_5-8B-HF: 30.24
  allenai/Molmo2-4B: 35.81
  OpenGVLab/InternVL3_5-4B-HF: 29.76
  llava-hf/llava-onevision-qwen2-7b-ov-hf: 28.49
  Qwen/Qwen3-VL-4B-Instruct: 31.43
  nyu-visionx/Cambrian-S-7B: 31.53
  Qwen/Qwen2.5-VL-7B-Instruct: 31.84
  OpenGVLab/InternVL3_5-2B-HF: 31.31
paper_base_axes:
  lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct: [27.7, 42.0, 41.4, 32.6, 37.0, 48.6, 27.4]
  Qwen/Qwen3-VL-8B-Instruct: [32.6, 37.8, 33.4, 35.0, 33.1, 37.1, 30.4]
  Qwen/Qwen3-VL-4B-Instruct: [27.7, 33.7, 36.6, 31.9, 32.5, 38.5, 24.4]
  Qwen/Qwen2.5-VL-7B-Instruct: [25.2, 37.4, 39.5, 28.8, 39.4, 41.6, 26.2]
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
rows:
  - name: "S3T (SFT teacher)"
    recipe: sft-teacher
    paper: {lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct: 34.45}
    paper_axes: {lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct: [26.0, 42.2, 43.6, 30.9, 38.0, 50.9, 27.5]}
  - name: S3T
    recipe: paper
    paper: # its base score plus its Δ
      lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct: 36.48
      OpenGVLab/InternVL3_5-14B-HF: 32.24
      Qwen/Qwen3-VL-8B-Instruct: 34.24
      allenai/Molmo2-4B: 35.63
      OpenGVLab/InternVL3_5-4B-HF: 29.56
      llava-hf/llava-onevision-qwen2-7b-ov-hf: 27.63
      Qwen/Qwen3-VL-4B-Instruct: 30.57
      nyu-visionx/Cambrian-S-7B: 30.37
      Qwen/Qwen2.5-VL-7B-Instruct: 30.41
      OpenGVLab/InternVL3_5-2B-HF: 26.47
    paper_axes: {lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct: [30.4, 41.7, 43.3, 35.2, 39.4, 47.8, 28.8]}
  - {name: alternating, recipe: paper-alternating, shown: false}
  - name: "S3T (soup)"
    soup: [S3T, alternating]
    strength: 1.5
    paper: {lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct: 37.12}
    paper_axes: {lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct: [32.4, 40.7, 43.0, 37.2, 41.4, 44.9, 28.4]}
  # Gradient checkpointing gives the same results, and fits these two on a card of 40 GB.
  - {name: vision, recipe: paper-vision, set: {gradient_checkpointing: true}, shown: false}
  - {name: vision-alternating, recipe: paper-vision-alternating, set: {gradient_checkpointing: true}, shown: false}
  - name: "S3T (soup, + vision enc.)"
    soup: [vision, vision-alternating]
    strength: 1.3
    paper: {lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct: 37.44}
    paper_axes: {lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct: [32.6, 42.3, 42.1, 37.7, 42.8, 45.5, 27.4]}
