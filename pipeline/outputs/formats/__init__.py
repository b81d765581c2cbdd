"""Write a run's files. Each of `config.formats.FORMATS` has a module here, with a `write`."""
