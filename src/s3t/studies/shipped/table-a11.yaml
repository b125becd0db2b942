title: "Table A11: soup strength"
axes: [count, dictionary]
paper_base: 34.74
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
rows:
  - {name: "full-state", recipe: paper, seeds: [0, 1, 2, 3, 4], shown: false}
  - {name: "alternating", recipe: paper-alternating, shown: false}
  - {name: "vision", recipe: paper-vision, shown: false}
  - {name: "vision-alternating", recipe: paper-vision-alternating, shown: false}
  - {name: "vision, α 1.20", soup: [vision, vision-alternating], strength: 1.2, paper: 36.65}
  - {name: "vision, α 1.25", soup: [vision, vision-alternating], strength: 1.25, paper: 36.12}
  - {name: "vision, α 1.30", soup: [vision, vision-alternating], strength: 1.3, paper: 37.44}
  - {name: "vision, α 1.35", soup: [vision, vision-alternating], strength: 1.35, paper: 36.62}
  - {name: "vision, α 1.40", soup: [vision, vision-alternating], strength: 1.4, paper: 36.99}
  - {name: "vision, α 1.50", soup: [vision, vision-alternating], strength: 1.5, paper: 36.76}
  - {name: "vision, α 1.60", soup: [vision, vision-alternating], strength: 1.6, paper: 36.67}
  - {name: "vision, α 1.70", soup: [vision, vision-alternating], strength: 1.7, paper: 37.06}
  - {name: "frozen, α 1.30", soup: [full-state, alternating], strength: 1.3, paper: 36.33}
  - {name: "frozen, α 1.40", soup: [full-state, alternating], strength: 1.4, paper: 36.79}
  - {name: "frozen, α 1.50", soup: [full-state, alternating], strength: 1.5, paper: 37.12}
  - {name: "frozen, α 1.60", soup: [full-state, alternating], strength: 1.6, paper: 37.09}
  - {name: "frozen, α 1.70", soup: [full-state, alternating], strength: 1.7, paper: 36.87}
  - {name: "seeds of one probe, α 1.50", soup: [full-state], strength: 1.5, across_seeds: true, paper: 36.08}
