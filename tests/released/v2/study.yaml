title: Released
evaluations: [{name: Mine, benchmark: custom, frames: 2}]
rows: [{name: plain}]
