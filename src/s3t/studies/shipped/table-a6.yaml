title: "Table A6: the distillation divergence"
seeds: [0, 1, 2]
training_columns: true
axes: [count, dictionary]
paper_base: 34.74
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
rows:
  - {name: "jsd", recipe: paper, paper: 36.48}
  - {name: "forward-kl", recipe: forward-kl, paper: 35.19}
  - {name: "reverse-kl", recipe: reverse-kl, paper: 35.14}
