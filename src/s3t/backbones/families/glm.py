"""GLM-4.1V, 4.5V and 4.6V, which take video much as the Qwens do."""

from s3t.backbones.families.qwen import Qwen25VL


class Glm4V(Qwen25VL):
    """Each pair of frames is an image, followed by its time."""

    model_types = ("glm4v", "glm4v_moe", "glm46v", "glmga")
    placeholder_key = "image_token_id"
    float16_fault = "GLM-4's blocks are unstable in float16"  # vLLM refuses it for them too
