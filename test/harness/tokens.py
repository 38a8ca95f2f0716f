"""Lists of token vectors, as values of vector[] and halfvec[]."""

import numpy as np
from numpy.typing import ArrayLike


def tokens_literal(vectors: ArrayLike, kind: str = "vector") -> str:
    """A SQL constant that reads back as these values, rounded to the element type."""
    elements = ('"[' + ",".join(map(str, each)) + ']"' for each in np.asarray(vectors, np.float32))
    return "'{" + ",".join(elements) + "}'::" + kind + "[]"
