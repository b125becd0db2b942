title: "Table A10: redundant and complementary soups"
paper_base: 34.74
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
rows:
  - {name: "full-state", recipe: paper, paper: 36.48, seeds: [0, 1, 2, 3, 4]}
  - {name: "alternating", recipe: paper-alternating, shown: false}
  - {name: "vision", recipe: paper-vision, shown: false}
  - {name: "vision-alternating", recipe: paper-vision-alternating, shown: false}
  - {name: "seeds, naive average", soup: [full-state], strength: 1.0, across_seeds: true, naive: true, paper: 34.65}
  - {name: "seeds, α 1.0", soup: [full-state], strength: 1.0, across_seeds: true, paper: 35.66}
  - {name: "seeds, α 1.5", soup: [full-state], strength: 1.5, across_seeds: true, paper: 36.08}
  - {name: "seeds, α 2.0", soup: [full-state], strength: 2.0, across_seeds: true, paper: 36.03}
  - {name: "two probes, α 1.5", soup: [full-state, alternating], strength: 1.5, paper: 37.12}
  - {name: "two probes, vision, α 1.3", soup: [vision, vision-alternating], strength: 1.3, paper: 37.44}
