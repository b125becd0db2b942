title: "Table 4: transfer to real video"
paper_base:
  YouTube tally: 43.41
  Action Count: 54.50
  TempCompass choice: 74.49
  TempCompass yes/no: 77.62
  TempCompass captions: 85.70
  MMVU: 55.20
evaluations:
  - {name: YouTube tally, benchmark: vstat, where: [subset, youtube cumulative-state]}
  - {name: Action Count, benchmark: mvbench, tasks: [action_count]}
  - {name: TempCompass choice, benchmark: tempcompass, tasks: [multi-choice]}
  - {name: TempCompass yes/no, benchmark: tempcompass, tasks: [yes_no]}
  - {name: TempCompass captions, benchmark: tempcompass, tasks: [caption_matching]}
  - {name: MMVU, benchmark: mmvu}
rows:
  - {name: "full-state", recipe: paper, shown: false}
  - {name: "alternating", recipe: paper-alternating, shown: false}
  - {name: "vision", recipe: paper-vision, shown: false}
  - {name: "vision-alternating", recipe: paper-vision-alternating, shown: false}
  - name: soup
    soup: [full-state, alternating]
    strength: 1.5
    paper: # its base score plus its Δ
      YouTube tally: 50.76
      Action Count: 57.50
      TempCompass choice: 73.48
      TempCompass yes/no: 77.86
      TempCompass captions: 84.70
      MMVU: 55.20
  - name: soup-vision
    soup: [vision, vision-alternating]
    strength: 1.3
    paper: # its base score plus its Δ
      YouTube tally: 51.36
      Action Count: 59.00
      TempCompass choice: 74.43
      TempCompass yes/no: 77.66
      TempCompass captions: 85.90
      MMVU: 55.20
