title: "Table A5: frames at evaluation"
paper_base: {8 frames: 30.67, 12 frames: 31.60, 24 frames: 34.51, 32 frames: 33.95, 64 frames: 34.74}
evaluations:
  - {name: 8 frames, benchmark: vstat, frames: 8}
  - {name: 12 frames, benchmark: vstat, frames: 12}
  - {name: 24 frames, benchmark: vstat, frames: 24}
  - {name: 32 frames, benchmark: vstat, frames: 32}
  - {name: 64 frames, benchmark: vstat, frames: 64}
rows:
  - {name: "paper", recipe: paper, paper: {8 frames: 31.16, 12 frames: 31.89, 24 frames: 34.23, 32 frames: 35.02, 64 frames: 36.48}}
