"""Settings of the docs site. Build it with: sphinx-build -W docs site"""

project = "noisewall"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "noisewall"
html_show_copyright = False
default_role = "literal"  # so that `name` means in a docstring what it means in Markdown
myst_heading_anchors = 4
napoleon_use_ivar = True
autodoc_default_options = {"members": True, "imported-members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
suppress_warnings = ["misc.highlighting_failure"]  # Pygments has no lexer for CSV.


def setup(app):
    app.connect("autodoc-skip-member", skip_inherited_requests)


def skip_inherited_requests(app, what, name, member, skip, options):
    """Leave out the methods for routing metadata that scikit-learn adds to each estimator."""
    return True if name.startswith("set_") and name.endswith("_request") else None
