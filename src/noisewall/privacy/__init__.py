"""The kernel: the only code that holds records or draws noise for a private output.

A caller describes a measurement to one of the `mechanisms`, and gets noisy values back. Nothing
that it claims is believed. docs/kernel.md gives the argument, and the order in which to read this.
"""
