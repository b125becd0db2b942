description: "Learns to track your states, from the timelines of `track`: --set timelines=DIR, or --set states=FILE."
paper_row: "None: this project's own"
method: timeline
steps: 300
int16: true
lora: {dropout: 0}
optimizer: {lr: 8.0e-4, warmup: 10, linear_decay: true}
anchor: {beta: 0.01, eta: 0}
