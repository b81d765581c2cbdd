"""Read the polygon files that a config names. Shapely is loaded only if there are any."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.config import Config

if TYPE_CHECKING:
    from pipeline.sources.polygons.files import Polygons


@dataclass(frozen=True)
class JobPolygons:
    """These files are inputs, so that an edit of one makes a new run."""

    region: "Polygons | None" = None

    @classmethod
    def read(cls, config: Config) -> "JobPolygons":
        source = config.input
        if not source.region:
            return cls()
        from pipeline.sources.polygons.files import read_polygons

        return cls(read_polygons("input.region", source.region, source.storage_options))

    @property
    def checksums(self) -> dict[str, str]:
        """Each file's checksum stands under the name of its key in the config."""
        return {name: file.checksum for name, file in vars(self).items() if file}

    def placed_in(self, config: Config) -> Config:
        """Return the config with its region's outline. A geometry's space must be known by now."""
        if not self.region:
            return config
        from pipeline.sources.polygons.placing import region_of

        return config.within(region_of(self.region, config.input.sphere, config.input.flat_crs))
