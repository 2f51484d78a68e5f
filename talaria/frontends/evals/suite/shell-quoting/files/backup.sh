#!/bin/sh
mkdir $2
count=0
ls $1/*.txt | while read file; do
    cp $file $2/$(basename $file).bak
    count=$((count + 1))
done
echo $count
