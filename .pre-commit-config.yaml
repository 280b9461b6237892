# The hooks run the project's own tools, so their versions are those of CI.
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: uv run ruff check --fix --force-exclude, language: system, types: [python]}
      - {id: ruff-format, name: ruff format, entry: uv run ruff format --force-exclude, language: system, types: [python]}
      - {id: imports, name: import rules, entry: uv run lint-imports, language: system, types: [python], pass_filenames: false}
