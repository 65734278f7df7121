site_name: gym-transfer
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Start:
      - index.md
      - tutorial.md
      - troubleshooting.md
  - Worlds:
      - worlds.md
      - counted-world.md
      - learned-world.md
      - rule-world.md
      - dynamics-world.md
      - recorded-data.md
  - Agents:
      - sb3.md
      - warm-start.md
      - zoo.md
      - cleanrl.md
      - open-worlds.md
      - tensorboard.md
  - Studies:
      - environments.md
      - many-tasks.md
      - experiments.md
      - results.md
  - Papers:
      - papers.md
      - state2emb.md
      - ss2.md
      - export.md
  - Reference:
      - api.md
      - cli.md
      - methods.md
      - limits.md
      - glossary.md
  - Contributing:
      - architecture.md
      - own-world.md
      - extending.md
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
