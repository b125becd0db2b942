title: "Table 2: teacher views, objectives and the anchor"
axes: [count, dictionary]
paper_base: 34.74
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
rows:
  - {name: "stretch", recipe: paper, paper: 36.48}
  - {name: "zoom", recipe: zoom, paper: 33.91}
  - {name: "identical", recipe: identical, paper: 34.83}
  - {name: "nested", recipe: nested, paper: 34.10}
  - {name: "shifted", recipe: shifted, paper: 35.14}
  - {name: "sft-teacher", recipe: sft-teacher, paper: 34.45}
  - {name: "true-state", recipe: true-state, paper: 33.90}
  - {name: "no-anchor", recipe: no-anchor, paper: 33.68}
