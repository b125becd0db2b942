description: "Experimental, and harmful in its one trial: learn the answers that follow from single-frame counts."
paper_row: "None: this project's own"
student_view: ledger
probe_schedule: ledger
answer: ledger
teacher_view: none
objective: cross-entropy
takes: 2
steps: 260
ledger:
  curriculum: [220, 20]
  questions: [count_direction, net_change, added_count, removed_count]
optimizer: {lr: 2.0e-4}
anchor: {kappa: 0.25}
