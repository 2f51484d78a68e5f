#!/bin/sh
set -eu
[ -d "$1" ] || { echo "$1 is not a folder" >&2; exit 1; }
mkdir -p -- "$2"
count=0
for file in "$1"/*.txt; do
    [ -f "$file" ] || continue
    cp -- "$file" "$2/${file##*/}.bak"
    count=$((count + 1))
done
echo "$count"
