description: "Ordinary LoRA fine-tuning on the answers of a question file: --set questions=FILE."
paper_row: "None: a yardstick for the label-free recipes"
reads_labels: true
method: supervised
steps: 1000
optimizer: {lr: 1.0e-4}
