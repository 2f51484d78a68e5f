#!/bin/sh
set -e
cp diary.txt backup/diary.txt
echo "Saved."
