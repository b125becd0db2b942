"""Python imports this as it starts, so each process that inherits the simulated card sets it up."""

import os

from tests.simulated_gpu import card

card.replace_cudnn()
if os.environ["SIMULATED_GPU_VALUES"] == "1":
    from tests.simulated_gpu import values

    values.switch_on()
