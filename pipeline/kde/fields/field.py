"""Hold a finished grid of any size, as blocks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.fields.surface import Surface
from pipeline.kde.fields.tiling import Block, Tiling
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.region.polygon import Region


@dataclass(frozen=True)
class Field:
    """A small field is one block in memory. A large one's blocks are loaded as they are needed.

    Blocks hold only the estimates that have rows. The arrays here have an entry for every one.
    """

    tiling: Tiling
    tiles: Sequence[int]  # Those that have a block, in order. All other cells are 0.
    block: Callable[[int], Block]  # Loads a tile's block.
    cell_means: bool
    totals: Floats  # What each estimate would integrate to over all of space.
    mass_in_grid: Floats  # The share of that which lies on the grid.
    modes: tuple[Ints, Floats] | None  # Where each published estimate's start, and their places.
    overviews: Mapping[int, tuple[Grid, Floats]]  # Coarse copies of a large field's heaviest.
    methods: list[dict[str, object]]  # Those used, for the manifest.
    reason: str  # Why those.
    region: Region | None  # The values run on past it, to be interpolated. Writers mask them.

    @property
    def grid(self) -> Grid:
        return self.tiling.grid

    @property
    def in_memory(self) -> bool:
        return not self.overviews

    @property
    def values(self) -> Floats:
        """A field in memory has its values by published estimate, and then by the grid's axes."""
        assert self.in_memory
        return self.block(0).values

    def blocks(self) -> Iterator[Block]:
        return map(self.block, self.tiles)

    def surfaces(self) -> Iterator[Surface]:
        return map(self.surface, self.tiling.published.tolist())

    def surface(self, estimate: int) -> Surface:
        tiling, total = self.tiling, float(self.totals[estimate])
        place = int(tiling.published.searchsorted(estimate))
        layer, index = divmod(place, tiling.block * tiling.adjusts)

        def load(tile: int) -> Floats:
            return np.asarray(self.block(tile).values[index])

        tiles = self._tiles_by_layer[layer]
        return Surface(estimate, self.grid, total, tiling.shape, tiles, load, self.region)

    def view(self, estimate: int) -> tuple[Grid, Floats]:
        """Return an estimate at a size that can be held: whole, or cropped and averaged down."""
        if self.in_memory:
            return self.grid, self.surface(estimate).load(0)
        return self.overviews.get(estimate) or self.surface(estimate).occupied_part(1 << 20)

    @cached_property
    def _tiles_by_layer(self) -> Mapping[int, dict[tuple[int, ...], int]]:
        """This maps each block of groups to its tiles, by their place along each axis."""
        layers: dict[int, dict[tuple[int, ...], int]] = defaultdict(dict)
        for tile in self.tiles:
            layer, *place = map(int, np.unravel_index(tile, self.tiling.counts))
            layers[layer][tuple(place)] = tile
        return layers
