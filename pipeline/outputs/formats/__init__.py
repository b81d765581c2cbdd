"""The files of a run. Each entry of `config.formats.FORMATS` has a module here, with a `write`."""
