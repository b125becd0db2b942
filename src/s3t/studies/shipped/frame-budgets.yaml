title: "App. E: the map of frame budgets"
budget_map: true
notes: ["The paper does not list its grid; this one is ours."]
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
rows:
  - {name: stretch-8-16, set: {student_frames: 8, teacher_frames: 16}}
  - {name: stretch-8-24, set: {student_frames: 8, teacher_frames: 24}}
  - {name: stretch-8-32, set: {student_frames: 8, teacher_frames: 32}}
  - {name: stretch-8-48, set: {student_frames: 8, teacher_frames: 48}}
  - {name: stretch-12-16, set: {student_frames: 12, teacher_frames: 16}}
  - {name: stretch-12-24, set: {student_frames: 12, teacher_frames: 24}}
  - {name: stretch-12-32, set: {student_frames: 12, teacher_frames: 32}}
  - {name: stretch-12-48, set: {student_frames: 12, teacher_frames: 48}}
  - {name: stretch-16-16, set: {student_frames: 16, teacher_frames: 16}}
  - {name: stretch-16-24, set: {student_frames: 16, teacher_frames: 24}}
  - {name: stretch-16-32, set: {student_frames: 16, teacher_frames: 32}}
  - {name: stretch-16-48, set: {student_frames: 16, teacher_frames: 48}}
  - {name: stretch-24-24, set: {student_frames: 24, teacher_frames: 24}}
  - {name: stretch-24-32, set: {student_frames: 24, teacher_frames: 32}}
  - {name: stretch-24-48, set: {student_frames: 24, teacher_frames: 48}}
