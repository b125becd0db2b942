title: "Table A4: training frame ratio"
axes: [count, dictionary]
paper_base: 34.74
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
rows:
  - {name: "stretch-12-24", recipe: paper, paper: 36.48}
  - {name: "stretch-12-36", recipe: stretch-12-36, paper: 35.56}
  - {name: "stretch-12-48", recipe: stretch-12-48, paper: 34.67}
  - {name: "stretch-8-32", recipe: stretch-8-32, paper: 33.81}
  - {name: "stretch-24-48", recipe: stretch-24-48, paper: 32.63}
