description: "The teacher sees the student's own frames."
paper_row: "Table 2, Identical 12→12"
teacher_view: identical
