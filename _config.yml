title: geoworld
author: the geoworld developers
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [_build, ".*", src, tests, "notebooks/*.py", "**.ipynb_checkpoints"]

execute:
  # papermill executes; the book only renders.
  execute_notebooks: "off"
  stderr_output: remove-warn

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

bibtex_bibfiles: [book/references.bib]

sphinx:
  extra_extensions:
    - geoworld.publish.sphinx_extension
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
  config:
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    mathjax_path: tex-svg.js
    html_static_path: [book/_static]
    html_css_files: [paper.css]
    html_show_sourcelink: false
    html_copy_source: false
    html_theme_options:
      use_download_button: false
      home_page_in_toc: true
    nb_code_prompt_show: Code
    nb_code_prompt_hide: Hide code
    nb_render_markdown_format: myst
    autodoc_typehints: none
    suppress_warnings: [myst.domains]
