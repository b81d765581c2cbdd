"""Each kernel's shape is defined once, and gives its norm and its reach in any dimension."""
