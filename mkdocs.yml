site_name: gym-transfer
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - tutorial.md
  - troubleshooting.md
  - By what you have:
      - learned-world.md
      - world.md
      - rule-world.md
      - dynamics-world.md
      - recorded-data.md
      - sb3.md
      - zoo.md
      - cleanrl.md
      - tensorboard.md
      - tabular.md
  - By what you want to do:
      - environments.md
      - warm-start.md
      - many-tasks.md
      - agents.md
      - open-worlds.md
      - export.md
      - experiments.md
      - own-world.md
      - extending.md
  - Reference:
      - api.md
      - cli.md
      - glossary.md
      - methods.md
      - results.md
      - limits.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
            filters: ["!^_"]
