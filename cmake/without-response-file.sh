#!/usr/bin/env bash
# Runs a link command for macOS, letting any symbol stay undefined in place of those a file lists.
exec "${@/#-Wl,@*/-Wl,-undefined,dynamic_lookup}"
