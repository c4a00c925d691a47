site_name: stratagp
site_description: Deep Gaussian processes, from a raw table to calibrated predictions
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/site.py]
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

theme:
  name: material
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
            inherited_members: true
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
  - Start:
      - docs/tutorial.md
      - docs/concepts.md
  - Guides:
      - docs/choosing.md
      - docs/error-bars.md
      - docs/next-experiment.md
      - docs/emulation.md
      - docs/explaining.md
      - docs/serving.md
      - docs/updating.md
      - docs/several-targets.md
      - docs/images.md
      - docs/scale.md
      - docs/kernels.md
  - Reference:
      - docs/tables.md
      - docs/command-line.md
      - Every flag: docs/flags.md
      - docs/python.md
      - docs/reference.md
      - docs/model-file.md
      - docs/datasets.md
      - docs/troubleshooting.md
      - docs/glossary.md
  - Background:
      - docs/results.md
      - docs/poster.md
      - docs/mathematics.md
      - docs/bibliography.md
      - CHANGELOG.md
      - CONTRIBUTING.md
