"""The predictors of one object version, which all of its files share."""

from __future__ import annotations

from gcsblockfs._prefetch.predictors.events import Prediction, Predictor, Read, Scale
from gcsblockfs._prefetch.predictors.parquet import Layout, ParquetColumns
from gcsblockfs._prefetch.predictors.patterns import Crowded, Sequential, Strided


class OffsetPredictors:
    def __init__(self) -> None:
        self._parquet = ParquetColumns()
        self._all: list[Predictor] = [self._parquet, Sequential(), Strided(), Crowded()]

    def observe(self, read: Read, scale: Scale, layout: Layout | None) -> tuple[str, Prediction]:
        """The first firm prediction, or else the first tentative one, and its predictor's name."""
        self._parquet.layout, found = layout, None
        try:
            for predictor in self._all:
                if found is not None and predictor is self._all[-1]:
                    break
                if (prediction := predictor.observe(read, scale)) is not None:
                    if not prediction.is_tentative:
                        return predictor.name, prediction
                    found = found or (predictor.name, prediction)
            return found or ("", Prediction([]))
        finally:
            self._parquet.layout = None
