# The manual as a site. `python docs/build_site.py` has Zensical write it to site/.
site_name: corral_nb
site_description: A Jupyter workbench for ablation studies of tool documentation
use_directory_urls: false # So that site/index.html also opens from disk.

nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - How to:
      - Cut tokens with nothing broken: shortening.md
      - Study my MCP server: study-mcp-server.md
      - Run an MCP server's tools: mcp.md
      - Guard a pull request: check.md
      - Find which sentence matters: ablation.md
      - Start from my logs: logs.md
      - Use my own agent: own-agent.md
      - Make a paper's figure: paper.md
      - Have a model write sentences: improving.md
  - Reference:
      - API: api.md
      - tools.md
      - suites.md
      - drafts.md
      - models.md
      - formats.md
      - studies.md
      - early-stopping.md
      - workbench.md
      - results.md
      - joining.md
      - study-file.md
      - mcp-reference.md
      - agents-reference.md
      - compatibility.md
  - Methods:
      - statistics.md
      - shortening-method.md
      - ablation-method.md
      - improving-method.md
      - benchmarks.md
  - Development:
      - CONTRIBUTING.md
      - layout.md
      - CHANGELOG.md

theme:
  font: false # The theme would fetch its fonts from Google.
  features: [navigation.sections, navigation.footer, content.code.copy, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            show_if_no_docstring: true
            show_attribute_values: false
            inherited_members: true
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
            docstring_section_style: list
