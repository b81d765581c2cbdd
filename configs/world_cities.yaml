# Where city dwellers live: GeoNames cities weighted by population. See data/README.md for credits.
input:
  path: data/cities
  lon: longitude
  lat: latitude
  weight: population
estimate:
  quantity: intensity  # people per km²
output:
  path: ../out/world_cities
  formats: [parquet, png, report]
