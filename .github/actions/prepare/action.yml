name: Prepare
description: Python, and the caches of pip and of the tools that autoscan setup installs.

inputs:
  tools:
    description: The name of the job's cache of tools. Without it, none is kept.
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        cache: pip
        cache-dependency-path: |
          pyproject.toml
          constraints.txt
    - uses: actions/cache@v5
      if: inputs.tools != ''
      with:
        path: ~/.local/share/autoscan
        key: tools-${{ runner.os }}-${{ runner.arch }}-${{ inputs.tools }}-${{ hashFiles('pyproject.toml', 'autoscan/backends/tools/*') }}
