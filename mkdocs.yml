site_name: psr-gym
site_description: Give any Gymnasium environment a memory.
exclude_docs: /site/
hooks: [docs/site/hooks.py]
watch: [README.md, CHANGELOG.md, psr_gym, agents]

# `make docs` builds with --strict, which turns each of these warnings into a failure.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

extra_css: [assets/style.css]
extra:
  polyfills: [assets/iframe-worker.js]

plugins:
  - search
  - offline  # The pages and the search also work as plain files, with no server.
  - mkdocstrings:
      handlers:
        python:
          paths: [., agents]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
            filters:
              - "!^_"
              # These serve the other layers, and not users.
              - "!^(acting_part|actor|all_steps|as_steps|fit_encoded|from_record|to_record)$"
              - "!^(regressors|transform_taken)$"
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start here:
      - when-it-helps.md
      - concepts.md
      - glossary.md
      - troubleshooting.md
  - Guides:
      - guides/your-environment.md
      - guides/deploy.md
      - guides/stable-baselines3.md
      - guides/recurrent-ppo.md
      - guides/your-log.md
      - guides/pomdp-file.md
  - Policies:
      - training.md
      - offline.md
      - agents.md
  - Memories and models:
      - history.md
      - parts.md
      - learners.md
      - forecasts.md
  - Data and tools:
      - spaces.md
      - logs.md
      - environments.md
      - command.md
      - file-formats.md
      - scale.md
      - limits.md
  - API reference:
      - api.md
      - reference/training.md
      - reference/methods.md
      - reference/offline.md
      - reference/agents.md
      - reference/wrappers.md
      - reference/data.md
      - reference/learners.md
      - reference/models.md
      - reference/trackers.md
      - reference/basis.md
      - reference/environments.md
  - Results and theory:
      - benchmarks.md
      - papers.md
      - basis-selection.md
      - conditional.md
  - The project:
      - architecture.md
      - changelog.md
      - Licence: licence.md
