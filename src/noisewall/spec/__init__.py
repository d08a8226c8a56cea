"""The public facts: the spec, the attributes, the geography and the bounds."""
