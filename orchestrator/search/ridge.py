"""Approximates a text as a weighted sum of other texts, by ridge regression on their sparse features.

With G as the texts' dot products plus the penalty on its diagonal, the weights for one text are its column of G's
inverse, scaled so that its own entry is -1. The examples that all questions share are inverted once. A question's few
further examples join them through the Schur complement.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

import numpy
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Text = TypeVar("Text", bound=Hashable)
_Function = TypeVar("_Function")
# A text's features in groups, each with the value that all its features have. No feature comes twice.
Features = Sequence[tuple[float, Sequence[str]]]

# Each takes some 15 kB.
_MOST_KEPT = 6000
# The matrices are small, and more threads would only spin while they wait for each other.
_in_one_thread: "Callable[[_Function], _Function]" = ThreadpoolController().wrap(limits=1)


class _Sparse(NamedTuple):
    features: NDArray[Any]
    values: NDArray[Any]


class _Further(NamedTuple):
    vector: _Sparse
    # Its dot product with each shared example, and its weights if those were the only examples.
    products: NDArray[Any]
    weights: NDArray[Any]


class Ridge(Generic[Text]):
    @_in_one_thread
    def __init__(self, shared: Sequence[Text], features_of: Callable[[Text], Features], penalty: float) -> None:
        self._shared, self._features_of, self._penalty = list(dict.fromkeys(shared)), features_of, penalty
        self._places = {text: place for place, text in enumerate(self._shared)}
        self._numbers: defaultdict[str, int] = defaultdict(count().__next__)
        vectors = list(map(self._vector, self._shared))
        self._postings = _Postings(vectors)
        self._inverse = numpy.linalg.inv(self._penalised([self._postings.products(one) for one in vectors]))
        self._further = lru_cache(_MOST_KEPT)(self._as_further)

    @_in_one_thread
    def weights(self, text: Text, more: Sequence[Text]) -> list[tuple[Text, float]]:
        """The weight of each shared example and each of `more`. The text is no example for itself."""
        added = [one for one in dict.fromkeys([text, *more]) if one not in self._places]
        further, shape = list(map(self._further, added)), (len(added), len(self._shared))
        products = numpy.array([one.products for one in further]).reshape(shape)
        alone = numpy.array([one.weights for one in further]).reshape(shape)
        texts, place = self._shared + added, self._places.get(text, len(self._shared))
        of_shared, of_added = numpy.split(numpy.eye(1, len(texts), place)[0], [len(self._shared)])
        complement = self._penalised(_products_among([one.vector for one in further])) - products @ alone.T
        of_added = numpy.linalg.solve(complement, of_added - alone @ of_shared)
        own = self._inverse[:, place] if text in self._places else 0
        column = numpy.concatenate([own - of_added @ alone, of_added])
        found = list(zip(texts, (column / -column[place]).tolist(), strict=True))
        del found[place]
        return found

    def _penalised(self, products: Any) -> NDArray[Any]:
        return numpy.asarray(products + self._penalty * numpy.eye(len(products)))

    def _as_further(self, text: Text) -> _Further:
        products = self._postings.products(vector := self._vector(text))
        return _Further(vector, products, self._inverse @ products)

    def _vector(self, text: Text) -> _Sparse:
        groups = self._features_of(text)
        features = [self._numbers[feature] for _, group in groups for feature in group]
        values = numpy.repeat([value for value, _ in groups], [len(group) for _, group in groups] or 0)
        return _Sparse(numpy.array(features, dtype=numpy.int32), values)


class _Postings:
    """Some vectors, sorted by feature, so that a product costs only as much as the features that they share."""

    def __init__(self, vectors: Sequence[_Sparse]) -> None:
        rows, features, values = _entries(vectors)
        order, self._count = numpy.argsort(features), len(vectors)
        self._rows, self._values = rows[order], values[order]
        # The last feature has no entries, and stands for all that are unknown here.
        self._lengths = numpy.append(numpy.bincount(features), 0)
        self._ends = self._lengths.cumsum()

    def products(self, vector: _Sparse) -> NDArray[Any]:
        features = numpy.minimum(vector.features, len(self._lengths) - 1)
        lengths = self._lengths[features]
        entries = numpy.arange(lengths.sum()) + (self._ends[features] - lengths.cumsum()).repeat(lengths)
        return numpy.bincount(self._rows[entries], self._values[entries] * vector.values.repeat(lengths), self._count)


def _products_among(vectors: Sequence[_Sparse]) -> NDArray[Any]:
    """The dot product of each pair of a few vectors. A feature that only one has adds only to its own square."""
    rows, features, values = _entries(vectors)
    _, kinds, counts = numpy.unique(features, return_inverse=True, return_counts=True)
    is_shared, columns = (counts > 1)[kinds], (counts > 1).cumsum()[kinds] - 1
    dense = numpy.zeros((len(vectors), numpy.count_nonzero(counts > 1)))
    dense[rows[is_shared], columns[is_shared]] = values[is_shared]
    products = dense @ dense.T
    numpy.fill_diagonal(products, numpy.bincount(rows, values**2, len(vectors)))
    return products


def _entries(vectors: Sequence[_Sparse]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The row, the feature and the value of each entry."""
    rows = numpy.arange(len(vectors)).repeat([len(one.features) for one in vectors] or 0)
    features = numpy.concatenate([numpy.empty(0, numpy.int32), *(one.features for one in vectors)])
    return rows, features, numpy.concatenate([numpy.empty(0), *(one.values for one in vectors)])
