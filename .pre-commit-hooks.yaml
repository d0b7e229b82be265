- id: ralx-check
  name: ralx --check
  description: Parse and type-check ral scripts and their modules, without running them.
  entry: ralx --check --
  language: python
  files: \.ral$
