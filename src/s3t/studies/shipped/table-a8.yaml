title: "Table A8: alternative teacher views"
axes: [count, dictionary]
paper_base: 34.74
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
rows:
  - {name: "stretch", recipe: paper, paper: 36.48}
  - {name: "event-aware", recipe: event-aware, paper: 35.11}
  - {name: "multi-scale-16-32-48", recipe: multi-scale-16-32-48, paper: 36.23}
  - {name: "multi-scale-12-24-48", recipe: multi-scale-12-24-48, paper: 36.04}
  - {name: "adaptive-router", recipe: adaptive-router, paper: 36.26}
  - {name: "adaptive-budget", recipe: adaptive-budget, paper: 36.49}
