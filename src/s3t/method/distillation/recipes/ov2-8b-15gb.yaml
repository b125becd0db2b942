description: "LLaVA-OneVision-2-8B on a T4's 15 GB, as 4-bit QLoRA in float16. Not yet run on a real GPU."
paper_row: "None: the paper trains in bf16"
model: lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct
dtype: float16
quantize: 4bit
gradient_checkpointing: true
