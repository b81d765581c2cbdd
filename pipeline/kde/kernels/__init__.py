"""Each kernel's shape, defined once, with its norm and its reach in any dimension."""
