site_name: stratagp
site_description: Deep Gaussian processes, from a raw table to calibrated predictions
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false

theme:
  variant: classic
  font: false
  palette: {primary: blue grey, accent: deep orange}
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true
            separate_signature: true
            merge_init_into_class: true
            line_length: 100
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            show_if_no_docstring: true
            docstring_section_style: list
            docstring_options: {warnings: false}

nav:
  - Home: README.md
  - Get started:
      - docs/installation.md
      - docs/tutorial.md
      - docs/concepts.md
  - Predict from a table:
      - docs/choosing.md
      - docs/classification.md
      - docs/error-bars.md
      - docs/knowledge.md
      - docs/explaining.md
      - docs/several-targets.md
      - docs/images.md
  - Plan experiments and simulations:
      - docs/next-experiment.md
      - docs/emulation.md
      - docs/simulators.md
  - Put a model to work:
      - docs/what-if.md
      - docs/serving.md
      - docs/updating.md
      - docs/scale.md
      - docs/model-file.md
  - Look something up:
      - docs/tables.md
      - docs/command-line.md
      - Every flag: docs/flags.md
      - docs/python.md
      - docs/reference.md
      - docs/defaults.md
      - docs/troubleshooting.md
      - docs/glossary.md
  - Check the evidence:
      - docs/results.md
      - docs/poster.md
      - docs/mathematics.md
      - docs/datasets.md
      - docs/bibliography.md
  - Extend it:
      - docs/layers.md
      - docs/kernels.md
      - CHANGELOG.md
      - CONTRIBUTING.md
