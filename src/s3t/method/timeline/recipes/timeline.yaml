description: "Learns to track your states, from the model's own readings of single frames: --set states=FILE."
paper_row: "None: this project's own"
method: timeline
steps: 500
lora: {dropout: 0}
optimizer: {lr: 5.0e-4, warmup: 20, linear_decay: true}
anchor: {beta: 0.05, eta: 0}
