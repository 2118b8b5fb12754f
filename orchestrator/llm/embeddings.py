"""Tells how alike texts are in meaning, with a small sentence encoder that runs in this process."""

import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from orchestrator.llm.transport import Progress

if TYPE_CHECKING:
    from prompts.model import Similarity

ENCODER = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_loading = threading.Lock()


def similarity(progress: Progress, *, may_download: bool) -> "Similarity | None":
    """Load the encoder. Returns None if the `local` extra or the encoder's files are missing."""
    if not all(map(find_spec, ["huggingface_hub", "onnxruntime", "tokenizers"])):
        return None
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    paths = [try_to_load_from_cache(ENCODER, name) for name in _FILES]
    if not all(isinstance(path, str) for path in paths):
        if not may_download:
            return None
        progress.notice(f"Downloading {ENCODER} from Hugging Face. This happens once.")
        progress.update("")
        try:
            paths = [hf_hub_download(ENCODER, name) for name in _FILES]
        except Exception as error:
            # The hub's client raises its own errors, its HTTP library's and the file system's.
            progress.notice(f"That failed ({' '.join(str(error).split())[:200]}), so routing will be weaker.")
            return None
    with _loading:
        return _encoder(*paths)


@cache
def _encoder(tokenizer_path: str, weights_path: str) -> "Similarity":
    import numpy
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_path).compile()
    options = onnxruntime.SessionOptions()
    # Texts are short, and a pool of spinning threads would slow the language model.
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights_path, options)

    @lru_cache(maxsize=20_000)
    def vector(text: str) -> Any:
        # Encode one text at a time. The 8-bit model scales a batch as a whole, so in a batch a text's vector would
        # depend on the other texts.
        ids = numpy.array([tokenizer.encode(text, padding=None).ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        return mean / numpy.linalg.norm(mean)

    def cosines(text: str, others: Sequence[str]) -> list[float]:
        return [float(vector(text) @ vector(other)) for other in others]

    return cosines
