project = "skspeaker"
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
    "sphinx-mathjax-offline",  # formulas render without a network
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
html_theme = "furo"
html_title = "skspeaker"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_copyright = False
default_role = "literal"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator,ValueError,tuple,str"}
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples/gallery",
    "gallery_dirs": "gallery",
    "filename_pattern": "",
    "ignore_pattern": r"_data\.py",
    "within_subsection_order": "ExampleTitleSortKey",
    "run_stale_examples": True,  # the library or the speech may have changed, though the script has not
    "capture_repr": (),
    "remove_config_comments": True,
    "download_all_examples": False,
    "notebook_extensions": set(),
    "write_computation_times": False,
    "min_reported_time": float("inf"),
    "show_signature": False,
}


# The steps that a subclass implements are documented only on BaseVerifier's page.
STEPS_PAGE = "generated/skspeaker.BaseVerifier"
STEPS = {
    *("prepare", "extract", "fit_shared", "encode", "build", "gather", "match", "forget"),
    *("audio_format", "can_add_takes"),
    # Steps of the private base classes.
    *("fit_frames", "encode_frames", "fit_scaling", "compute_log_jacobian"),
    *("fit_members", "score_members", "fit_mapping", "compute_weighted_sum"),
}


def should_skip_member(app, what, name, obj, skip, options):
    if name in STEPS and app.env.temp_data.get("docname") != STEPS_PAGE:
        return True
    return skip or name.endswith("_request") or name in ("set_output", "get_metadata_routing")


def setup(app):
    app.connect("autodoc-skip-member", should_skip_member)
