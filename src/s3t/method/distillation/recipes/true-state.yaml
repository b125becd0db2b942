description: "Both views score the true state from StateGen's logs."
paper_row: "Table 2, JSD to generator's true state"
reads_labels: true
answer: true-state
