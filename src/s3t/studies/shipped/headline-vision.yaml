title: "Table 1: two probes and their soup, vision adapted"
models: [lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct]
notes: ["The paper's figures are for LLaVA-OneVision-2-8B. It found no gain on ten other models, Qwen3-VL among them."]
axes: [count, location, attribute, atomic, sequence, set, dictionary]
paper_base: 34.74
evaluations:
  - {name: VSTAT, benchmark: vstat, frames: 64}
  - {name: StateGen at 12 frames, benchmark: stategen, frames: 12}
rows:
  - {name: "full-state", recipe: paper-vision}
  - {name: "alternating", recipe: paper-vision-alternating}
  - {name: "soup", soup: [full-state, alternating], strength: 1.3, paper: 37.44}
