site_name: fastguide
site_dir: build/site
theme: readthedocs
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - How to:
      - how-to/extracting.md
      - how-to/right-answers.md
      - how-to/classifying.md
      - how-to/tools.md
      - how-to/streaming.md
      - how-to/reasoning.md
      - how-to/sql.md
      - how-to/many-callers.md
      - how-to/serving.md
      - how-to/training.md
      - how-to/own-loop.md
      - migrating.md
  - Running a model:
      - generator.md
      - cli.md
      - hosts.md
      - transformers.md
      - continuous-batching.md
      - vllm.md
      - sglang.md
      - llama-cpp.md
      - mlx.md
      - batch.md
      - device.md
  - Describing the output:
      - json-schema.md
      - regex.md
      - grammars.md
      - tools.md
      - finishing.md
      - parsing.md
  - Reference:
      - api.md
      - reference.md
      - limits.md
  - About:
      - benchmarks.md
      - CHANGELOG.md
      - architecture.md
      - internals.md
      - measurements.md
      - CONTRIBUTING.md
