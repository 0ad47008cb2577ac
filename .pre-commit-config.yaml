# The quick part of `make lint`, with the tools that `make format` sets up.
repos:
  - repo: local
    hooks:
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check
        language: system
        types: [python]
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: system
        files: \.(h|cpp|cuh)$
      - id: includes
        name: direction of includes
        entry: .venv/bin/python scripts/check_includes.py
        language: system
        files: \.(h|cpp|cuh)$
        pass_filenames: false
