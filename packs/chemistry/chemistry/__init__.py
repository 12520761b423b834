"""The chemistry tools. `../tools` has the definition of each."""
