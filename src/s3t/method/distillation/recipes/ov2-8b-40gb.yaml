description: "LLaVA-OneVision-2-8B on one 40 GB GPU, with room for lora.vision. Not yet run on a real GPU."
paper_row: "Table 1, S³T"
model: lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct
dtype: bfloat16
gradient_checkpointing: true
