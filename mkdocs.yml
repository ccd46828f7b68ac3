site_name: autoscan
site_dir: build/site
use_directory_urls: false # so that the pages also open from the disk
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from a CDN
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/api_comments.py]
            filters: # the rest is for the plugin and the engine
              - "!^_"
              - "!^(collect_.*|start_item|named_devices|sampled_spec|own_backend|profile_factor|serve)$"
              - "!^(drawn|lod_levels|without_special|fill|sampler|table|dtype_name)$"
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - setup.md
  - Guides:
      - compilers.md
      - bringing-up-a-backend.md
      - models.md
      - kernels.md
      - writing-tests.md
  - Running:
      - base-builds.md
      - places.md
      - profiles.md
      - ci.md
      - fuzzing.md
      - conformance.md
      - workloads.md
  - Results:
      - verdicts.md
      - bounds.md
      - failures.md
      - known-issues.md
      - accept.md
      - reports.md
      - findings.md
  - Targets:
      - targets/others.md
      - targets/x86.md
      - targets/arm.md
      - targets/arm-ort.md
      - targets/opencl.md
      - targets/iree.md
      - optimizers.md
  - Reference:
      - api.md
      - pass-tests.md
      - ir-tests.md
      - custom-operators.md
      - other-domains.md
      - adding-a-backend.md
      - porting.md
      - limits.md
      - glossary.md
  - For contributors:
      - architecture.md
      - adding-an-operator.md
      - model-checking.md
      - formats.md
      - performance.md
