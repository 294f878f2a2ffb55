#!/bin/sh
set -eu

KEEP=7

# Writes one archive.
archive() {
  local name="$1-$(date +%F).tar"
  mkdir -p archives
  tar -cf "archives/$name" "$1"
}

prune() {
  find archives -mtime "+$KEEP" -delete
  logger "pruned the archives"
}
