"""A made-up country of any size, in the proportions of the United States.

`plan` fixes the units down to block groups and `atlas` puts them on a map. Then `writing` goes
through a few tracts at a time: `people` fills their blocks, and `details` adds age, sex and
relationship for the `schemas` that need them.
"""
