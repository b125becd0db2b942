title: "Table A13: real training footage, and the shell game"
paper_base: {VSTAT: 34.74, VET-Bench 64: 31, VET-Bench 128: 28}
notes: ["The paper's real footage is Kinetics. 128 frames exceed SmolVLM2's context."]
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
  - {name: VET-Bench 64, benchmark: vetbench, frames: 64}
  - {name: VET-Bench 128, benchmark: vetbench, frames: 128}
rows:
  - {name: "stategen", recipe: paper, paper: {VET-Bench 64: 33, VET-Bench 128: 30}}
  - {name: "real-footage", recipe: paper, paper: 35.40, footage: true, seeds: [0, 1, 2]}
