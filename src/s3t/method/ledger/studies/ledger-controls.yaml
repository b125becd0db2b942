title: "Does the ledger track? Two ends, the middle, and two other looks"
train_clips: 80
test_clips: 30
baseline_columns: true
evaluations:
  - {name: Cumulative, benchmark: stategen, frames: 12, where: [cumulative, "true"]}
  - {name: "Cumulative, two ends", benchmark: stategen, frames: 12, where: [cumulative, "true"], control: ends}
  - name: Cumulative, against its two ends
    benchmark: stategen
    frames: 12
    where: [cumulative, "true"]
    against: Cumulative, two ends
  - {name: Needs the middle, benchmark: stategen, frames: 12, where: [needs_middle, "true"]}
  - {name: "Needs the middle, two ends", benchmark: stategen, frames: 12, where: [needs_middle, "true"], control: ends}
  - name: Needs the middle, against its two ends
    benchmark: stategen
    frames: 12
    where: [needs_middle, "true"]
    against: Needs the middle, two ends
  - {name: "Cumulative, sizes", benchmark: stategen, frames: 12, where: [cumulative, "true"], preset: sizes}
  - {name: "Cumulative, texture", benchmark: stategen, frames: 12, where: [cumulative, "true"], preset: texture}
  - {name: Other questions, benchmark: stategen, frames: 12, where: [cumulative, "false"]}
rows:
  - {name: ledger, recipe: ledger}
  - {name: supervised, recipe: supervised, set: {steps: 160}}
