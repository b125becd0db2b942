description: "LLaVA-OneVision-2-8B on one 24 GB GPU, as 4-bit QLoRA. Not yet run on a real GPU."
paper_row: "None: the paper trains in bf16"
model: lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct
dtype: bfloat16
quantize: 4bit
gradient_checkpointing: true
