description: "Experimental: learn the answers that follow from single-frame readings. Adapts the last block alone."
paper_row: "None: this project's own"
method: ledger
steps: 3600
clips_per_step: 3
checkpoint_every: 200
lora: {dropout: 0}
optimizer: {lr: 3.0e-3, half_life: 1500, weight_decay: 0}
anchor: {beta: 1, kappa: 0.005, eta: 0.01, beta_min: 0.1, beta_max: 20}
