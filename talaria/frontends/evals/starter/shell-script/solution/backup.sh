#!/bin/sh
set -e
mkdir -p backup
cp diary.txt backup/diary.txt
echo "Saved."
