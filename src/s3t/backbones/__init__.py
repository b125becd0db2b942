"""Video LLMs behind one protocol: prefill a view, decode an answer, score an answer."""
