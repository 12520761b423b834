#!/bin/sh
mkdir -p build
sh tally.sh items.txt > build/tally.txt
read -r count item < build/tally.txt
if [ "$count $item" = "3 rope" ]; then
    echo "ok: 3 rope"
else
    echo "FAILED: expected 3 rope, got $count $item"
    exit 1
fi
