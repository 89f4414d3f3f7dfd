site_name: cnnsim
site_description: Analogue cellular neural network circuit simulator
site_dir: out/site
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/generate.py]
watch: [cnnsim]
extra_css: [style.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - toc:
      permalink: true
      toc_depth: 2
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - offline # so that the site can be read and searched from disk
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false} # docstrings also describe the names in **options
            docstring_section_style: list
            extensions: [docs/docstrings.py]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Home: index.md
      - install.md
      - tutorial.md
  - Guides:
      - Models:
          - guides/networks.md
          - guides/own-cell.md
          - guides/simulation.md
          - guides/time-and-delays.md
          - guides/verification.md
          - guides/analysis.md
          - guides/explorer.md
      - Circuits:
          - guides/netlists.md
          - guides/transistors.md
          - guides/device-models.md
          - guides/whole-chips.md
          - guides/yield.md
          - guides/noise-and-power.md
      - Images:
          - guides/templates.md
          - guides/edges.md
          - guides/scoring.md
      - Workflow:
          - guides/learning.md
          - guides/calibration.md
          - guides/pytorch-and-jax.md
          - guides/command-line.md
          - guides/clusters.md
  - Theory:
      - theory/stability.md
      - theory/numerics.md
      - theory/edge-detection.md
      - theory/theses.md
  - Architecture: architecture.md
  - Performance: performance.md
  - Reference:
      - Python:
          - reference/cnnsim.md
          - reference/analysis.md
          - reference/spice.md
          - reference/hardware.md
          - reference/learn.md
          - reference/templates.md
          - reference/edges.md
          - reference/metrics.md
          - reference/reproduce.md
      - Commands and files:
          - reference/commands.md
          - reference/files.md
          - reference/template-files.md
          - reference/gallery.md
