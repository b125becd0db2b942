"""GLM-4.1V, 4.5V and 4.6V, which take video much as the Qwens do."""

from s3t.backbones.families.qwen import Qwen25VL


class Glm4V(Qwen25VL):
    """Each pair of frames is an image, followed by its time."""

    float16_fault = "GLM-4's blocks are unstable in float16"  # vLLM refuses it for them too

    @property
    def placeholder_id(self) -> int:
        """Frames go in as images."""
        return int(self.config.image_token_id)
