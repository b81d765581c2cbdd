# Where city dwellers live: GeoNames cities weighted by population. See data/README.md for credits.
input:
  path: data/cities
  lon: longitude
  lat: latitude
  weight: population
estimate:
  bandwidth: 100km
  quantity: intensity  # people per km²
grid:
  bounds: [[-180, 180], [-90, 90]]
  cell: 0.25
output:
  path: ../out/world_cities
  formats: [parquet, png, report]
