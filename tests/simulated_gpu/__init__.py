"""A simulated GPU, on which PyTorch's real CUDA host code runs with no card. docs/extending.md says what it shows.

| File           | Its job                                                                           |
|----------------|-----------------------------------------------------------------------------------|
| `null.cpp`     | A CUDA runtime, driver and cuBLAS whose kernels do nothing, and which count calls |
| `launch.py`    | Builds that library, and gives the environment in which Python uses it            |
| `card.py`      | In that Python: the counters, and a stand-in for cuDNN                            |
| `values.py`    | Real values: each operation also runs on the CPU, at the same addresses           |
| `attention.py` | What CUDA's attention kernels compute, since they have no CPU twin                |
| `script.py`    | Without real values: what the engine is told when it reads from the card          |
"""
