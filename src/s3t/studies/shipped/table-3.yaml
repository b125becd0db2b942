title: "Table 3: temporal pretexts"
axes: [count, dictionary]
paper_base: 34.74
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
rows:
  - {name: "frame-order", recipe: frame-order, paper: 34.98}
  - {name: "arrow-of-time", recipe: arrow-of-time, paper: 34.75}
  - {name: "pace", recipe: pace, paper: 35.45}
  - {name: "masked-infill", recipe: masked-infill, paper: 34.25}
  - {name: "paper", recipe: paper, paper: 36.48}
